#!/usr/bin/env python3
"""Delay or corrupt each packet of netfilter queue 0. Replaces netem, which some kernels lack.

usage: nfqueue.py SECONDS delay MS JITTER_MS | SECONDS corrupt     (in the pod's network namespace)
"""

import collections
import random
import select
import socket
import struct
import sys
import time

NETLINK_NETFILTER, PACKET, VERDICT, CONFIG = 12, 0x300, 0x301, 0x302
HEADER, DECISION, PAYLOAD = 1, 2, 10  # attributes
IP_HEADER = 20

seconds, corrupt = float(sys.argv[1]), sys.argv[2] == "corrupt"
delay, jitter = (0, 0) if corrupt else map(float, sys.argv[3:])
sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
sock.setsockopt(270, 5, 1)  # SOL_NETLINK, NETLINK_NO_ENOBUFS
sock.bind((0, 0))


def send_message(kind, attributes):
    body = bytes(4) + b"".join(
        struct.pack("=HH", 4 + len(value), name) + value + bytes(-len(value) % 4)
        for name, value in attributes.items()
    )
    sock.send(struct.pack("=IHHII", 16 + len(body), kind, 1, 0, 0) + body)


def read_attributes(message):
    attributes, offset = {}, 20
    while offset < len(message):
        length, name = struct.unpack_from("=HH", message, offset)
        attributes[name] = message[offset + 4 : offset + length]
        offset += length + -length % 4
    return attributes


def build_verdict(packet):
    accept = {DECISION: struct.pack("!I", 1) + packet[HEADER][:4]}
    if not corrupt:
        return accept
    # The checksum is already computed, so the receiver detects the flipped bit.
    corrupted = bytearray(packet[PAYLOAD])
    corrupted[random.randrange(IP_HEADER, len(corrupted))] ^= 1 << random.randrange(8)
    return {**accept, PAYLOAD: bytes(corrupted)}


send_message(CONFIG, {1: struct.pack("!BxH", 1, 0)})  # bind to the queue
# Copy the payload to user space only if it is to be corrupted.
send_message(CONFIG, {2: struct.pack("!IB", 0xFFFF, 2) if corrupt else struct.pack("!IB", 0, 1)})
print("applied", flush=True)
pending_verdicts = collections.deque()  # first in, first out, so jitter never reorders
end = time.monotonic() + seconds
while (now := time.monotonic()) < end:
    if pending_verdicts and pending_verdicts[0][0] <= now:
        send_message(VERDICT, pending_verdicts.popleft()[1])
    elif select.select([sock], [], [], (pending_verdicts[0][0] if pending_verdicts else end) - now)[
        0
    ]:
        message = sock.recv(0x20000)
        if struct.unpack_from("=H", message, 4)[0] == PACKET:
            release_time = time.monotonic() + (delay + random.uniform(-jitter, jitter)) / 1000
            pending_verdicts.append((release_time, build_verdict(read_attributes(message))))
