import itertools
import random
from xml.etree import ElementTree

import pytest
from PIL import Image

from leapp_build.ir.pipeline import Endpoint, Node, Pipeline
from leapp_build.tools.picture import draw_png, draw_svg
from leapp_build.tools.picture.cards import Card
from leapp_build.tools.picture.columns import arrange
from leapp_build.tools.picture.routing import Routes
from tests.runtime.bundles import edge, port


def random_pipeline(size, seed):
    rng, nodes, edges = random.Random(seed), [], []
    for index in range(size):
        producers = rng.choices(range(max(0, index - seed - 1), index), k=rng.randint(0, 3)) if index else []
        sources = [(each, False) for each in producers] + [(rng.randrange(size), True)] * (rng.random() < 0.4)
        edges += [edge(f"n{s}/{rng.choice('yz')}", f"n{index}/x{i}", late) for i, (s, late) in enumerate(sources)]
        inputs = tuple(port(f"x{i}", *[3] * rng.randrange(4)) for i in range(len(sources) + 1))
        nodes.append(Node(f"n{index}", inputs, (port("y", 2), port("z", 2))))
    return Pipeline("p", tuple(nodes), tuple(edges), (Endpoint(f"n{size - 1}", "y"),))


@pytest.mark.parametrize("size", [1, 3, 20, 60])
@pytest.mark.parametrize("seed", range(6))
def test_no_card_is_overlapped_and_every_edge_joins_its_ports(size, seed):
    pipeline = random_pipeline(size, seed)
    cards = {node.name: Card(node.name, "onnx", node.inputs, node.outputs, str) for node in pipeline.nodes}
    routes = Routes(cards, pipeline.edges, (0, 0))
    boxes = [(card.left, card.top, card.right, card.top + card.height) for card in cards.values()]

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    assert routes.paths.keys() == set(pipeline.edges)
    for each, path in routes.paths.items():
        assert (path[0], path[-1]) == (routes.outputs[each.source], routes.inputs[each.target])
        for (x0, y0), (x1, y1) in itertools.pairwise(path):
            assert 0 <= round(x0) <= routes.right and 0 <= round(y0) <= routes.bottom
            run = (min(x0, x1) + 0.01, min(y0, y1), max(x0, x1) - 0.01, max(y0, y1))
            assert not any(overlap(run, box) for box in boxes)


def test_the_same_pipeline_gives_the_same_bytes(tmp_path):
    for name in ("a.png", "b.png"):
        draw_png(random_pipeline(20, 3), {}, tmp_path / name)
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()
    with Image.open(tmp_path / "a.png") as image:
        assert 0.4 < image.width / image.height < 4 and len(image.getcolors(2**20)) > 50


def test_any_name_stays_text(tmp_path):
    names = ["</text><script>&", "膝_größe", "bell\x07\n", "long" * 500 + "end"]
    pipeline = Pipeline("<p>", (Node("n", tuple(port(name, 1, 12) for name in names), ()),), (), ())
    root = ElementTree.fromstring(draw_svg(pipeline, {"n": "pt2"}))
    texts = [each.text for each in root.iter("{http://www.w3.org/2000/svg}text")]
    assert {"<p>", "pt2", "float32 [1, 12]", *names[:2], "bell??"} <= set(texts)
    assert any(text.endswith("longend") and "..." in text for text in texts)
    draw_png(pipeline, {}, tmp_path / "p.png")
    with Image.open(tmp_path / "p.png") as image:
        assert image.width < 700


def test_edges_that_need_not_cross_do_not():
    pairs = [("a", "z"), ("b", "y"), ("c", "x"), ("a", "y"), ("b", "x"), ("x", "end"), ("c", "end")]
    heights = dict.fromkeys(["end", "b", "a", "c", "x", "z", "y"], 50)
    columns = arrange(heights, dict.fromkeys(pairs, 10))
    rows = {box: row for column in columns for row, box in enumerate(column)}
    assert [len(column) for column in columns] == [3, 4, 1]
    ends = [(rows[source], rows[target]) for source, target in [*pairs[:5], ("c", (("c", "end"), 1))]]
    assert not any(a < c and b > d for (a, b), (c, d) in itertools.permutations(ends, 2))
