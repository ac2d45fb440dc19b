"""A chat gateway whose prompt, tools and settings all come from one verified release."""

import json
import os

import urllib3
from flask import Flask, abort, g, request
from werkzeug.exceptions import HTTPException

from catalogctl import CatalogError, InvalidInput, Resolver

PRODUCT = "support-agent"
CELL = os.environ.get("CELL", "us-east")
MODEL_URL = os.environ["MODEL_URL"].rstrip("/")
MODEL_HEADERS = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("MODEL_KEY")) else {}
MAX_TURNS = 5


def get_order(order_id):
    return {"order_id": order_id, "state": "late"}


def refund_order(order_id, amount_usd):
    return {"order_id": order_id, "refunded_usd": amount_usd}


HANDLERS = {"get_order": get_order, "refund_order": refund_order}

# Loaded once, before gunicorn forks; each worker then refreshes by itself.
# A release with a tool that has no handler here is never swapped in.
resolver = Resolver(preload=f"{PRODUCT}/{CELL}", handlers=HANDLERS, ttl=float(os.environ.get("TTL", "10")))

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 1 << 20


@app.post("/chat")
def chat():
    asked = request.get_json()
    if not (isinstance(asked, dict) and isinstance(asked.get("message"), str)):
        abort(400, "send a JSON object with a message")
    # Resolved once and held, so a rollback between two turns cannot mix two releases.
    g.release = release = resolver.resolve(
        PRODUCT, CELL, tenant=request.headers.get("X-Tenant"), sticky=request.headers.get("X-Conversation")
    )
    variables = {"locale": asked.get("locale", "en"), "product_tier": request.headers.get("X-Tier", "free")}
    conversation = [{"role": "user", "content": asked["message"]}]
    for _ in range(MAX_TURNS):
        reply = ask_model(release.request(conversation=conversation, variables=variables))
        if not reply.get("tool_calls"):
            return {"answer": reply["content"]}
        conversation += [reply, *(run_tool(release, call) for call in reply["tool_calls"])]
    return {"error": f"the model gave no answer in {MAX_TURNS} turns"}, 502


def ask_model(body):
    try:
        response = urllib3.request(
            "POST", f"{MODEL_URL}/chat/completions", json=body, headers=MODEL_HEADERS, timeout=25, retries=False
        )
    except urllib3.exceptions.HTTPError:
        abort(502, "the model cannot be reached")
    if response.status != 200:
        abort(502, f"the model answered with status {response.status}")
    return response.json()["choices"][0]["message"]


def run_tool(release, call):
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if decision := release.authorize(name, arguments, role="agent"):
        result = HANDLERS[decision.handler](**json.loads(arguments))
    else:
        result = {"not_run": decision.outcome, "reason": decision.reason}
    return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}


@app.after_request
def say_which_bundle(response):
    if "release" in g:
        response.headers["X-Bundle-Digest"] = g.release.bundle_digest
        response.headers["X-Bundle-Source"] = g.release.source
    return response


@app.errorhandler(CatalogError)
def refused(error):
    if isinstance(error, InvalidInput):
        return {"error": error.message}, 400
    app.logger.error("%s", error)
    return {"error": "there is no release to serve"}, 503


@app.errorhandler(HTTPException)
def failed(error):
    return {"error": error.description}, error.code
