"""A LangGraph agent that refunds orders, each once and only with a person's approval.

Its conversation is in memory and its tool simply blocks. Torpor keeps both through any sleep.
A message that waits for an approval is set aside, so the chat goes on meanwhile.
A VM of it needs the secret "model-key", and MODEL_URL, MODEL and SHOP_URL in its env.
"""

import os

import httpx
import torpor_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def refund(order: str, config: RunnableConfig) -> str:
    """Refunds an order, if a person approves."""
    message = config["configurable"]["message"]
    message.publish({"approve": f"refund/{order}"})
    if message.wait(f"refund/{order}", timeout="7d", aside=True).data is not True:
        return "The refund was not approved."

    def perform(key):
        response = httpx.post(
            os.environ["SHOP_URL"] + "/refunds", json={"order": order}, headers={"Idempotency-Key": key}
        )
        return response.raise_for_status().text

    # The shop does the same thing once for one key, so an unknown outcome is safe to send again.
    return message.effect(f"refund/{order}", perform, reconcile=lambda key: {"done": False})


def think(state: MessagesState):
    # Made for each call, so that it has the current secret.
    model = ChatOpenAI(
        model=os.environ["MODEL"], base_url=os.environ["MODEL_URL"], api_key=torpor_agent.secret("model-key")
    )
    return {"messages": [model.bind_tools([refund]).invoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([refund]))
graph = (
    builder.add_edge(START, "think")
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
)
conversation = []


@torpor_agent.serve
def handle(message):
    # A message waits for one signal at a time, so tools run one at a time.
    config = {"configurable": {"message": message}, "max_concurrency": 1}
    earlier = list(conversation)
    messages = graph.invoke({"messages": [*earlier, ("user", message.text())]}, config)["messages"]
    # Other messages may have added to the conversation while this one was set aside.
    conversation.extend(messages[len(earlier) :])
    return conversation[-1].content
