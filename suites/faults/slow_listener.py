"""slow_listener SOCKET: prints the tag of each event, at about the pace at which `salt` prints large returns."""

import socket
import sys
import time

from tmaster.sansio.wire.events import EventFrameReader

BYTES_PER_SECOND = 20_000_000

if __name__ == "__main__":
    reader = EventFrameReader()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        print("listening", flush=True)
        while chunk := connection.recv(2**20):
            for tag, packed in reader.feed_packed(chunk):
                print(tag, flush=True)
                time.sleep(len(packed) / BYTES_PER_SECOND)
