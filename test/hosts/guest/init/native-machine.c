/* Stands in for the part of the agent's relay that needs a guest's kernel. It starts and freezes nothing. */
#include "../../../../hosts/guest/init/agent/agent.h"

static bool is_disconnected;

/* An announcement with the time 1 has ended connections. */
void order_machine(const struct agent_order *order) {
  if (order->kind == AWAIT_BLOCKED)
    add_event(BLOCKED, 0, 0, NULL, 0);
  if (order->kind != ANNOUNCE)
    return;
  is_disconnected = order->value == 1;
  recall_machine();
}

void recall_machine(void) { add_event(RESTORED, is_disconnected, 0, NULL, 0); }
void report_machine(void) {}
