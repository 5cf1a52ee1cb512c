"""The jobs of soak.py: `training|server SECONDS`. Each slows down for its last tenth, and prints
its own counts, when the slowdown began, and the line that causes it."""

import http.client
import http.server
import inspect
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
from mxnet import autograd, gluon, nd

KIND, SECONDS = sys.argv[1], float(sys.argv[2])
BEGAN = time.time()
SLOW_FROM = BEGAN + 0.9 * SECONDS
facts = {"steps": 0, "passes": 0, "slow_from": SLOW_FROM}


def network():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(16, 3, activation="relu"), gluon.nn.MaxPool2D())
    net.add(gluon.nn.Dense(64, activation="relu"), gluon.nn.Dense(10))
    net.initialize()
    return net


def note_next_line():
    facts["line"] = inspect.currentframe().f_back.f_lineno + 1


def training():
    """With new workers, validation and a checkpoint in each epoch."""
    net, loss_of = network(), gluon.loss.SoftmaxCrossEntropyLoss()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    chance = numpy.random.RandomState(0)
    data = gluon.data.ArrayDataset(
        chance.rand(6400, 1, 28, 28).astype("f"), chance.randint(0, 10, 6400).astype("f")
    )
    table = nd.random.uniform(shape=(200, 1000))
    while time.time() < BEGAN + SECONDS:
        for images, labels in gluon.data.DataLoader(data, 32, shuffle=True, num_workers=2):
            with autograd.record():
                loss = loss_of(net(images), labels)
            loss.backward()
            trainer.step(32)
            if time.time() > SLOW_FROM:
                note_next_line()
                loss = loss.mean() + nd.sort(table).mean()
            loss.mean().asscalar()
            facts["steps"] += 1
            facts["passes"] += 1
        for first in range(0, 640, 32):
            net(nd.array(data[first : first + 32][0])).argmax(1).asnumpy()
            facts["passes"] += 1
        net.save_parameters("checkpoint.params")


def server():
    """With a pool of four threads, and four clients."""
    net, lock = network(), threading.Lock()
    net(nd.ones((1, 1, 28, 28))).wait_to_read()
    facts["passes"] += 1

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with lock:  # a model is not safe to call from two threads at once
                scores = net(nd.array(numpy.ones((1, 1, 28, 28), "f")))
                facts["steps"] += 1
                facts["passes"] += 1
            if time.time() > SLOW_FROM:
                note_next_line()
                time.sleep(0.01)
            body = str(scores.argmax(1).asscalar()).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    class Listener(http.server.ThreadingHTTPServer):
        def process_request(self, *request):
            pool.submit(self.process_request_thread, *request)

    def ask(port):
        while time.time() < BEGAN + SECONDS:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/")
            connection.getresponse().read()
            connection.close()
            time.sleep(0.04)

    with Listener(("127.0.0.1", 0), Handler) as listener, ThreadPoolExecutor(4) as pool:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        clients = [threading.Thread(target=ask, args=(listener.server_port,)) for _ in range(4)]
        for client in clients:
            client.start()
        for client in clients:
            client.join()
        listener.shutdown()


{"training": training, "server": server}[KIND]()
nd.waitall()
print(json.dumps(facts))
