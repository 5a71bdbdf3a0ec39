"""xlaflags graph, read back with Graphviz."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pygraphviz
import pytest
from support import ADD

import xlaflags
from xlaflags.cli import main

HOSTILE = '"] n9 [URL="a"] <b>&lt;\\N\\'


@pytest.fixture
def graph(capsys):
    def run(*arguments, status=0):
        assert main(["graph", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return pygraphviz.AGraph(string=out) if out else err

    return run


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A chain of 3,000 ops with one dot in the middle."""
    lines = ["ENTRY main {", "op.0 = f32[64,64] parameter(0)"]
    for n in range(1, 3000):
        dot = f"dot(op.{n - 1}, op.{n - 1}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        lines.append(f"op.{n} = f32[64,64] " + (dot if n == 1500 else f"sine(op.{n - 1})"))
    path = tmp_path_factory.mktemp("large") / "large.hlo"
    path.write_text("\n".join([*lines, "}"]))
    return path


def name(node):
    return node.attr["label"].split("\\n")[0]


def names(drawing):
    return sorted(map(name, drawing.nodes()))


def texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_dot_has_the_ops_and_their_edges_and_needs_no_graphviz(graph, write, monkeypatch):
    path = write("add.hlo", ADD)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = graph(path)
    edges = [tuple(map(name, edge)) for edge in drawing.edges()]
    assert sorted(edges) == [("x", "sum"), ("y", "sum")]
    assert "[graphviz] extra" in graph(path, "-o", "add.svg", status=1)


def test_svg_shows_names_shapes_and_layouts(graph, write):
    path = write("add.hlo", ADD.replace("sum = f32[4,3]", "sum = f32[4,3]{0,1}"))
    assert graph(path, "-o", "add.svg", "--layouts") == "wrote add.svg\n"
    assert {"sum", "add", "f32[4,3]{0,1}", "f32[4,3]{1,0}"} <= set(texts("add.svg"))


def test_a_loop_is_drawn_with_its_body_and_a_compiled_one_with_addresses(graph):
    def step(x):
        return jax.lax.fori_loop(0, 9, lambda _, x: x @ x, x)

    with xlaflags.override(xla_dump_to="dump", xla_dump_hlo_as_proto=True):
        jax.jit(step)(np.ones((64, 64), np.float32))
    drawing = graph("dump", "--module", "step")
    assert "dot" in drawing.string()
    assert len(drawing.subgraphs()) >= 3
    (compiled,) = Path("dump").glob("*after_optimizations.hlo.pb")
    assert "buffer 0 @ 0x0" in graph(compiled, "--addresses").string()
    assert "has no addresses" in graph("dump", "--addresses", "-o", "step.dot")


def test_a_large_module_is_cut_down_to_its_costliest_ops_and_says_so(graph, large):
    graph(large, "-o", "large.svg")
    drawn = texts("large.svg")
    assert "op.1500" in drawn
    assert sum(text.startswith("op.") for text in drawn) <= 300
    assert "of 3000 ops" in drawn[0]
    assert names(graph(large, "--top", 1)) == ["op.1499", "op.1500", "op.1501"]
    assert len(graph(large, "--all")) == 3000


def test_a_neighbourhood_reaches_both_ways(graph, large):
    drawing = graph(large, "--around", "%op.20", "--radius", 2)
    assert names(drawing) == ["op.18", "op.19", "op.20", "op.21", "op.22"]
    assert len(drawing.edges()) == 4


def test_hostile_names_stay_text(graph, write):
    call = 'custom-call(x, y), custom_call_target="{}"'.format(
        HOSTILE.replace("\\", "\\\\").replace('"', '\\"')
    )
    path = write("hostile.hlo", ADD.replace("add(x, y)", call))
    assert len(graph(path)) == 3
    graph(path, "-o", "hostile.svg")
    assert f"custom-call {HOSTILE}" in texts("hostile.svg")
    assert "href" not in Path("hostile.svg").read_text()


def test_each_mistake_gets_a_next_step(graph, write):
    path = write("add.hlo", ADD)
    assert "Did you mean sum?" in graph(path, "--around", "sun", status=1)
    assert "Drop one" in graph(path, "--around", "sum", "--top", 1, status=2)
    assert "Name a .svg or a .dot" in graph(path, "-o", "add.png", status=2)
    assert "cannot write" in graph(path, "-o", "add.hlo/add.dot", status=2)
    assert "Check the path" in graph("missing.hlo", status=1)


def test_a_folder_of_executions_draws_their_one_module(graph):
    with xlaflags.override(xla_dump_executions_to="executions"):
        for _ in range(2):
            jax.numpy.cos(1.0)
    assert "cosine" in graph("executions", "--module", "cos").to_string()
