"""A queue consumer that marks orders as shipped, and exits on any error."""

import logging
import os

import pika
import psycopg

log = logging.getLogger("worker")


def ship_order(channel, delivery, _properties, body):
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        database.execute("UPDATE orders SET shipped = true WHERE id = %s", [int(body)])
    channel.basic_ack(delivery.delivery_tag)
    log.info("shipped order %d", int(body))


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    log.setLevel(logging.INFO)
    channel = pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])).channel()
    channel.queue_declare("orders")
    channel.basic_consume("orders", ship_order)
    channel.start_consuming()
