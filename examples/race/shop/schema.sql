create table items (price integer not null, quantity integer not null);
insert into items values (5, 2), (20, 1), (1, 12);
