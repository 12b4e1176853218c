"""A Flask API that leaves all error handling and logging to its libraries."""

import os
import random
from pathlib import Path

import flask
import pika
import psycopg
import redis
import requests
from prometheus_flask_exporter import PrometheusMetrics

CACHE_TTL_SECONDS = int(os.environ["CACHE_TTL"])
PAGE_SIZE = os.environ["PAGE_SIZE"]

app = flask.Flask(__name__)
PrometheusMetrics(app, excluded_paths=["/healthz"])


@app.get("/healthz")
def get_health():
    return "ok"


@app.get("/products")
def list_products():
    with redis.Redis.from_url(os.environ["REDIS_URL"], socket_timeout=2) as cache:
        cache.set(f"viewed:{random.randrange(100)}", 1, ex=CACHE_TTL_SECONDS)
        return {"viewed": cache.dbsize()}


@app.get("/orders")
def list_orders():
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        query = "SELECT id, total FROM orders ORDER BY id DESC LIMIT %s"
        return database.execute(query, [int(PAGE_SIZE)]).fetchall()


@app.post("/checkout")
def create_order():
    total = random.randrange(1, 500)
    if payments_url := os.environ.get("PAYMENTS_URL"):
        requests.post(payments_url, json={"total": total}, timeout=2).raise_for_status()
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        query = "INSERT INTO orders (total) VALUES (%s) RETURNING id"
        (order_id,) = database.execute(query, [total]).fetchone()
    Path("/var/receipts", f"{order_id}.txt").write_text(f"{total}\n")
    if broker_url := os.environ.get("BROKER_URL"):
        with pika.BlockingConnection(pika.URLParameters(broker_url)) as broker:
            channel = broker.channel()
            channel.confirm_delivery()
            channel.basic_publish("", "orders", str(order_id))
    return {"id": order_id}, 201
