"""Writes small controllers with branches and every kind of state, from a seed."""

import random

FRAME = """
import collections, functools, math
TOTAL, LIB = 0, {lib}
class Box:
    def __init__(self, v, f):
        self.v, self.f = v, f
def make_filter():
    level = 0.0
    def filtered(new):
        nonlocal level
        before, level = level, new
        return before
    return filtered
class Controller:
    shared, reason = 0.5, None
    def __init__(self):
        self.count, self.level, self.flag, self.mode, self.last = 0, 0.5, False, "a", None
        self.sum, self.queue, self.pair = {lib}.zeros(4, dtype={lib}.float32), collections.deque(maxlen=3), [0.0, 1.0]
        self.memo, self.both = dict(v=self.sum + 1, n=0, l=[0.5, 1.5]), (self.sum + 2, [0.25])
        self.spare = dict(v=self.sum + 4, n=1, l=[2.5, 0.0])
        self.box, self.other = Box(self.sum + 3, 0.5), Box(self.sum - 1, 1.5)
        self.extra, self.seen, self.recent, self.filtered = dict(), set(), [], make_filter()
        self.todo, self.log = collections.deque(maxlen=2), []
    def set_level(self, level):
        self.level = level
    def bump(self, by):
        if by > 0:
            self.count += 1
            return by
        return 0.25
    def step(self, x: {kind}):
        global TOTAL
        y, z, a, n, left = x * 1, x * 0, 0.0, 1, 2
        found = []
{body}
        y = y + z + self.sum + 2 * self.memo['v'] + 3 * self.box.v - self.both[0]
        y = y if self.last is None else y + self.last
        a += self.memo['l'][0] + 2 * self.box.f + 3 * self.both[1][0] + 4 * self.pair[0] + self.extra.get('a', 0.0)
        n += len(found) + self.spare['n'] + 2 * self.spare['l'][0] + 4 * self.other.f
        return y + a + n + sum(self.recent) + getattr(self, 'late', 0.0) + TOTAL + self.shared + len(self.seen)
def run():
    controller = Controller()
    for x in torch.linspace(-2, 2, 12).flip(0).reshape(4, 3).T.contiguous():
        x = annotate.input_tensors("node", dict(x={lib}.asarray(x)))
        annotate.output_tensors("node", dict(y=controller.step(x)))
"""
# All numbers are small multiples of a power of two, so no branch hangs on rounding.
RULES = {
    "N": (
        *("n", "self.count", "2", "7", "int({F})", "{N} % 3", "min({N}, 4)", "{N} // 2", "len(self.queue)"),
        *("int({V}.argmax())", "round({F})", "math.floor({F})", "(3, 1, 4)[{N} % 3]", "self.memo['n']"),
    ),
    "F": (
        *("a", "self.level", "0.75", "float(x[{I}])", "float(y[{I}])", "self.pair[{N} % 2]", "abs({F})"),
        *("max({F}, {F})", "({F} - {F})", "({F} if {B} else {F})", "self.bump({F})", "float({V}.sum())"),
        *("self.memo['l'][{N} % 2]", "self.box.f", "self.both[1][0]", "float(x[{I}])"),
    ),
    "V": (
        *("x", "y", "z", "self.sum", "({V} - {V})", "{V}.clip(-1, 1)", "({V} + {F})", "({V} if {B} else {V})"),
        *("(x if self.last is None else self.last)", "(self.queue[0] if self.queue else x)", "{W}"),
    ),
    "B": (
        *("x[{I}] > 0", "x[{I}] <= -0.5", "self.flag", "self.mode == '{M}'", "self.last is None", "{F} > {F}"),
        *("{N} == {N}", "self.count % 4 == 0", "self.count > 20", "({B} and {B})", "({B} or {B})", "(not {B})"),
        *("({V} > 1).any()", "{N} in (0, 2)", "x[{I}] > x[{I}]", "x[{I}] > 0.25"),
    ),
    # What state may take: bounded values, and the names of tensors and of lists, which may come to be aliases.
    "f": ("min(abs({F}), 4.0)", "float(x[{I}])"),
    "v": ("{V}.clip(-4, 4)", "x * 1"),
    "W": ("self.sum", "self.memo['v']", "self.box.v", "self.both[0]"),
    "L": ("self.pair", "self.memo['l']"),
    "I": ("0", "1", "2", "3"),
    "M": ("a", "b", "c"),
}
LOCAL = (
    "y = {V} * 1",
    "z = {V} * 1",
    "y = y + {V}",
    "z[{I}] = {F}",
    "a = {F}",
    "a += {F}",
    "n = {N}",
    "z[{N} % 4] += 1",
)
TOPICS = (
    ("self.count += 1", "self.count = {N} % 50", "self.level = {f} - 2", "self.flag = bool({B})", "print({F})"),
    ("self.mode = '{M}'", "self.last = {v}", "self.last = None"),
    (
        "self.queue.append({v})",
        "self.queue.clear()",
        "y = self.queue.popleft() if self.queue else y",
        "self.queue.rotate()",
    ),
    ("self.sum[:] = (self.sum + {V}).clip(-4, 4)", "self.sum = {v}", "{W}[{I}] = {f}", "{W}[1:] = {W}[:3] * 1"),
    (
        "{L}.reverse()",
        "{L}[{N} % 2] = {f}",
        "{L} = [{L}[1], {f}]",
        "self.pair, self.memo['l'] = self.memo['l'], self.pair",
    ),
    (
        "self.memo = dict(v={v}, n={N} % 50, l=[{f}, {f}])",
        "self.memo = dict(self.memo, v={v})",
        "self.memo['n'] += 1",
        "self.memo['v'] = {v}",
    ),
    ("self.box = Box({v}, {f})", "self.box.f = {f}", "self.box.v = {v}", "self.box, self.other = self.other, self.box"),
    ("self.both = {v}, self.both[1]", "self.both = self.both[0], [{f}]", "self.both[1][0] = {f}"),
    (
        "self.last = {W}",
        "self.memo['v'] = {W}",
        "self.queue.append({W})",
        "y = {W}",
        "{W}[{I}] = {f}",
        "self.sum = {v}",
    ),
    ("{L} = {L}", "{L} = list({L})", "self.other = self.box", "self.other.f = {f}", "{L}[0] = {f}"),
    (
        "self.spare = self.memo",
        "self.spare = dict(self.memo)",
        "self.memo['n'] = {N} % 5",
        "self.memo, self.spare = self.spare, self.memo",
        "n = self.spare['n'] + (self.spare is self.memo)",
        "self.memo['l'] = self.spare['l']",
    ),
    ("self.extra['{M}'] = {f}", "a = self.extra.pop('{M}', a)", "self.extra = dict(a={f})", "self.seen ^= set('{M}')"),
    ("self.recent = [*self.recent[-1:], {f}]", "self.recent.append({f}); del self.recent[:-2]", "self.recent.clear()"),
    (
        "TOTAL = (TOTAL + {N}) % 9",
        "Controller.shared = {f}",
        "a = self.filtered({f})",
        "self.late = {f}",
        "self.shared = {f}",
    ),
    (
        "found.append({f})",
        "found = [each for each in x.tolist() if each > {f} - 2]",
        "a += sum(found)",
        "a = found.pop() if found else a",
        "print(found)",
    ),
    (
        "self.filtered = make_filter()",
        "self.filtered = (lambda kept: lambda new: kept + new)({f})",
        "a = self.filtered({f})",
        "self.todo.append(functools.partial(self.set_level, {f}))",
        "self.todo and self.todo.popleft()()",
    ),
    ("self.log.append({f})", "a = self.log[-1] if self.log else a", "n += bool(self.log and not self.log[-1] > 1)"),
    (
        "for n in LIB.where(x[:2] > 0.5)[0].tolist(): z[n] += 1",
        "self.reason = f'at {{float(x[{I}])}}'",
        "self.reason = None",
        "n += 2 if self.reason else 0",
    ),
)
LOOPS = (
    *("for _ in range(2):", "for n in (0, 1):", "for n, a in enumerate(self.pair):"),
    "while (left := left - 1) >= 0 and {B}:",
)


class Writer:
    def __init__(self, seed):
        self.choose = random.Random(seed)
        # Statements meet more often in a program that keeps to a few topics.
        self.topics = [LOCAL, *self.choose.sample(TOPICS, self.choose.randint(2, 3))]

    def filled(self, text, depth=0):
        writer = self

        class Fill(dict):
            def __missing__(self, kind):
                last = [each for each in RULES[kind] if each.count("{") == each.count("{I")]
                return writer.filled(writer.choose.choice(last if depth >= 2 else RULES[kind]), depth + 1)

        return text.format_map(Fill())

    def block(self, count, depth=0, in_loop=False):
        choose = self.choose
        for _ in range(count):
            kind = choose.choice(["simple"] * (3 + 3 * depth) + ["if", "if", "if", "for"][: 4 - 2 * depth])
            heads = {
                "if": ["if {B}:", *choose.choice([[], ["else:"], ["elif {B}:", "else:"]])],
                "for": [choose.choice(LOOPS)],
            }
            if kind == "simple":
                yield self.filled(choose.choice(choose.choice(self.topics)))
            for head in heads.get(kind, ()):
                yield self.filled(head)
                lines = [*self.block(choose.randint(1, 2), depth + 1, in_loop or kind == "for")]
                if kind == "if" and choose.random() < 0.25:
                    lines.append(choose.choice(["break", "continue"]) if in_loop else self.filled("return {V} * 1"))
                yield from (f"    {line}" for line in lines)


def program(seed):
    """Its source, and the library that it computes with."""
    writer = Writer(seed)
    lib, kind = writer.choose.choice([("torch", "torch.Tensor"), ("np", "np.ndarray")])
    body = "\n".join(f"        {line}" for line in writer.block(writer.choose.randint(2, 4)))
    return FRAME.format(lib=lib, kind=kind, body=body), lib
