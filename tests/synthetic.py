"""Builds traces with known contents, in the layout of docs/reference/trace-format.md."""

import json
import re

import msgspec

from mxprof.analysis.summary import summarize
from mxprof.analysis.window import Window
from mxprof.trace import Trace

ENGINE_THREAD, CUSTOM_THREAD, EXTRA_TRACK = 900, 901, 5_000_000
PARTS = ("compute", "dispatch", "data", "communication", "copy", "python", "idle")
_SUMMED = (*PARTS[:-1], "asleep", "unexplained", "busy")
AWKWARD_TEXT = '<img src=x onerror="alert(1)"> [bold]a|b `c` **d** \x1b[31m\n\u202e\ud800 naïve'


class Builder:
    """Times are in milliseconds. Spans are written in the order of their ends."""

    def __init__(self, **other_data):
        self.other_data = {
            "format": "mxprof",
            "format_version": 1,
            "run": "run-1",
            "job": "",
            "origin_unix_ns": 1_700_000_000_000_000_000,
            "host": "alpha",
            "command": "python train.py",
            **other_data,
        }
        self.head, self.body, self.tail = [], [], []
        self.stays, self.infos, self.frames = {}, {}, {}
        self.pid = None

    def process(self, pid=100, role="main", rank=None, **stay):
        """Later events belong to this process."""
        self.pid = pid
        info = {"role": role, "rank": rank, "engine": "tap", "host": self.other_data["host"]}
        self.head.append(self._metadata("process_name", name=role))
        self.head.append(self._metadata("mxprof_info", **info))
        self.infos[pid] = self.head[-1]["args"]
        self.stays[pid] = self._metadata("mxprof_process", **{"ended": "exit", "status": 0, **stay})
        return self

    def _metadata(self, event_name, **args):
        return {"ph": "M", "name": event_name, "pid": self.pid, "tid": self.pid, "args": args}

    def frame(self, number, function, **args):
        """One frame, exactly as given."""
        self.head.append(self._metadata("mxprof_frame", id=number, function=function, **args))
        return self

    def signature(self, number, **args):
        self.head.append(self._metadata("mxprof_signature", id=number, **args))
        return self

    def stack(self, *frames):
        """The id of a stack in this process. Its frames come outermost first.

        Each is "function path:line", or "function path:first_line:line"; `first_line` is 1 by
        default. A `*` before the function makes it a generator. A path in `mxnet/` is MXNet's, and
        one in `lib/` a library's. A name in parentheses is a root that is no function.
        """
        self.infos[self.pid]["stacks"] = True
        number = None
        for text in frames:
            key = (self.pid, number, text)
            if key not in self.frames:
                self.frames[key] = len(self.frames) + 1
                parent = {} if number is None else {"parent": number}
                self.frame(self.frames[key], **_frame_args(text), **parent)
            number = self.frames[key]
        return number

    def show_stacks(self):
        """Adds the text of each stack that this process's spans have so far, at its first use."""
        frames = {e["args"]["id"]: e["args"] for e in self.head if e["name"] == "mxprof_frame"}
        spans = [e for e in self.body if e["ph"] == "X" and e["pid"] == self.pid]
        firsts = {e["args"].get("stack"): e["ts"] for e in sorted(spans, key=_end, reverse=True)}
        for stack in firsts.keys() & frames:
            labels, frame = [], frames[stack]
            while frame:
                labels.insert(0, "{function} ({path}:{line})".format(**frame))
                frame = frames.get(frame.get("parent"))
            place = {"pid": self.pid, "tid": EXTRA_TRACK + 2, "ts": firsts[stack]}
            instant = {"ph": "i", "cat": "stack", "name": f"stack {stack}:", **place}
            self.body.append({**instant, "args": {"stack": stack, "frames": labels}})
        return self

    def sample(self, start, duration, stack, state="running", tid=None):
        """`stack` is an id. With None for `start`, it is a sum of samples off the timeline."""
        self.infos[self.pid].setdefault("sample_rate", 200)
        event = self._metadata("mxprof_sample", us=round(duration * 1000, 3), state=state)
        event["args"].update({} if stack is None else {"stack": stack})
        event["args"].update({} if start is None else {"from": round(start * 1000, 3)})
        (self.tail if start is None else self.body).append({**event, "tid": tid or self.pid})
        return self

    def samples(self, start, duration, stack, state="running", tid=None, every=1.0):
        """Fills a stretch of time with samples."""
        count = max(round(duration / every), 1)
        for place in range(count):
            self.sample(start + place * duration / count, duration / count, stack, state, tid)
        return self

    def span(self, cat, name, start, duration, tid=None, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": self.pid, "tid": tid or self.pid}
        event.update(ts=round(start * 1000, 3), dur=round(duration * 1000, 3), args=args)
        (self.tail if args.get("unfinished") else self.body).append(event)
        return self

    def operator(self, name, start, duration, tid=ENGINE_THREAD, **args):
        return self.span("operator", name, start, duration, tid, **args)

    def async_operator(self, name, start, duration, **args):
        return self.operator(name, start, duration, EXTRA_TRACK + 1, **{"async": True}, **args)

    def wait(self, start, duration, src, *causes, name="asnumpy", **args):
        """Each cause is (name, src, ms) or (name, src, ms, why)."""
        waited_for = [
            {"name": op, "src": line, "us": ms * 1000, "why": why[0] if why else "depends-on"}
            for op, line, ms, *why in causes
        ]
        return self.span("blocking", name, start, duration, src=src, waited_for=waited_for, **args)

    def step(self, index, start, duration, kind="train", serial=None, **more):
        """Without `thread`, it is a step as the first release wrote them."""
        args = {"kind": kind, "index": index, "step": index if serial is None else serial, **more}
        return self.span("step", "step", start, duration, EXTRA_TRACK, **args)

    def flow(self, number, start, end):
        arrow = {"cat": "flow", "name": "queued", "id": number, "pid": self.pid}
        self.body.append({"ph": "s", **arrow, "tid": self.pid, "ts": start * 1000})
        self.body.append({"ph": "f", **arrow, "tid": ENGINE_THREAD, "ts": end * 1000, "bp": "e"})
        return self

    def memory(self, time, size):
        counter = {"ph": "C", "cat": "Device Storage", "name": "Memory: cpu/0", "pid": self.pid}
        self.body.append({**counter, "ts": time * 1000, "args": {"bytes": size}})
        return self

    def totals(self, cat, name, count, total_ms, **args):
        sums = {"cat": cat, "name": name, "count": count, "total_us": total_ms * 1000}
        self.tail.append(self._metadata("mxprof_totals", **sums, **args))
        return self

    def full(self, at):
        """This process's unbroken timeline ends there. Later spans are its excerpts'."""
        self.stays[self.pid]["args"].update(truncated=True, truncated_ts=at * 1000)
        return self

    def interval(self, start, duration, *loops, **args):
        """Each loop comes from `loop_sums`. `args` are as in the file, so in microseconds."""
        until = round((start + duration) * 1000, 3)
        sums = {"recorded_us": duration * 1000, "busy_us": sum(own["busy_us"] for own in loops)}
        period = {"from": round(start * 1000, 3), "until": until, "loops": list(loops)}
        self.tail.append(self._metadata("mxprof_interval", **{**period, **sums, **args}))
        stay = self.stays[self.pid]["args"]
        stay["last_ts"] = max(stay.get("last_ts", 0), until)
        return self

    def excerpt(self, why, start, duration, **args):
        """Add its spans as any others. `args` are as in the file, so in microseconds."""
        period = {"from": round(start * 1000, 3), "until": round((start + duration) * 1000, 3)}
        self.tail.append(self._metadata("mxprof_excerpt", why=why, **period, **args))
        return self

    def _is_in_excerpt(self, event):
        limit = self.stays.get(event["pid"], {}).get("args", {}).get("truncated_ts")
        return limit is not None and round(_end(event), 3) > limit

    def events(self):
        timed = sorted(self.body, key=_end)
        body = [event for event in timed if not self._is_in_excerpt(event)]
        excerpts = filter(self._is_in_excerpt, timed)
        return [*self.head, *body, *self.stays.values(), *self.tail, *excerpts]

    def document(self):
        return {"displayTimeUnit": "ms", "otherData": self.other_data, "traceEvents": self.events()}

    def text(self):
        opening = compact({**self.document(), "traceEvents": []})[:-2]
        return opening + "\n" + ",\n".join(map(compact, self.events())) + "\n]}"

    def write(self, path):
        path.write_text(self.text())
        return path

    def summary(self, folder):
        return summary_of(self.write(folder / "profile.json"))


def loop_sums(first, count, each, kind="train", latency=None, slowest=None, **more):
    """A loop's entry in an interval: `count` steps of `each` ms, from the index `first`.

    `slowest` is (index, ms) of one of them that took longer. A part, such as `compute=8`, is in
    ms for each step, and the engine is as busy as that. Other keys are as in the file.
    """
    parts = {f"{key}_us": more.pop(key) * count * 1000 for key in _SUMMED if key in more}

    def times(usual):
        index, longest = slowest or (first, usual)
        bins = [[usual * 1000, count - 1], [longest * 1000, 1]] if slowest else []
        return {"bins": bins or [[usual * 1000, count]], "max_us": longest * 1000, "slowest": index}

    sums = {"kind": kind, "count": count, "first": first, "last": first + count - 1}
    sums.update(times=times(each), busy_us=parts.get("compute_us", 0))
    sums.update(us=sum(us * number for us, number in sums["times"]["bins"]))
    sums.update({} if latency is None else {"latencies": times(latency)})
    return {**sums, **parts, **more}


def _end(event):
    if event["ph"] == "M":
        return event["args"]["from"] + event["args"]["us"]
    return event["ts"] + event.get("dur", 0)


def _frame_args(text):
    if text.startswith("("):
        return {"function": text}
    star, function, path, first, line = re.fullmatch(
        r"(?s)(\*?)(.*) (\S*?)(?::(\d+))?:(\d+)", text
    ).groups()
    owner = {"mxnet": "mxnet", "lib": "library"}.get(path.partition("/")[0], "user")
    args = {"function": function, "path": path, "line": int(line), "first_line": int(first or 1)}
    return {**args, "owner": owner, **({"generator": True} if star else {})}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def summary_of(path, **window):
    """As `mxprof summary --format json` gives it."""
    return msgspec.to_builtins(summarize(Trace(path), window=Window(**window)))


def row(rows, value, key="name"):
    (match,) = [candidate for candidate in rows if candidate[key] == value]
    return match


def training(trace=None, steps=6, data=0.0, python=0.0, compute=20.0, communication=0.0):
    """A loop that fetches, runs Python, queues a forward and a backward pass, and waits."""
    trace = trace or Builder().process()
    now = 0.0
    for index in range(steps):
        start, step = now, {"step": index}
        if data:
            trace.span("data", "DataLoader", now, data, src="train.py:3", **step)
        now += data + python
        trace.span("dispatch", "CachedOp", now, 0.5, src="train.py:5", layer="net", **step)
        trace.flow(index + 1, now, now + 0.5)
        now += 0.5
        work = compute * (3 if index == 0 else 1)
        conv = {"layer": "net/conv0", "shapes": [[8, 3, 32, 32], [16, 3, 3, 3]], **step}
        dense = {"layer": "net/dense0", "shapes": [[8, 64]], **step}
        trace.operator("Convolution", now, work / 4, src="train.py:5", **conv)
        trace.operator("FullyConnected", now + work / 4, work / 4, src="train.py:5", **dense)
        trace.operator(
            "_backward_Convolution",
            now + work / 2,
            work / 2,
            src="train.py:6",
            backward=True,
            **conv,
        )
        trace.memory(now, 5_000_000).memory(now + work, 2_000_000)
        causes = [("_backward_Convolution", "train.py:6", work)]
        if communication:
            trace.async_operator("KVStoreDistDefaultStoragePull", now + work, communication, **step)
            causes.append(("KVStoreDistDefaultStoragePull", "train.py:7", communication))
        trace.wait(now, work + communication, "train.py:8", *causes, **step)
        now += work + communication
        trace.step(index, start, now - start)
    return trace


def awkward():
    """Has AWKWARD_TEXT wherever a user's text can go."""
    text = AWKWARD_TEXT
    trace = training(Builder(command=text, host=text).process(role=text), data=30)
    trace.operator(text, 500, 90, src=text, layer=text, error=text)
    trace.wait(500, 91, text, (text, text, 90), via=text)
    trace.span("Custom Operator", f"{text}::pure_python", 600, 5, CUSTOM_THREAD)
    trace.span(text, text, 610, 1, user="Task")
    trace.frame(9000, text, path=text, line=1, first_line=1, owner="user").sample(600, 10, 9000)
    trace.span("blocking", text, 620, 5, src=text, unfinished=True)
    trace.process(200, role=text, ended=None).operator("x" * 10_000, 1, 80)
    return trace
