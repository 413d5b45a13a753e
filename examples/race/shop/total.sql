select sum(price) from items;
