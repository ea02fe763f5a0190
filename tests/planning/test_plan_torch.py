"""`plan_model` on programs from `torch.export`."""

import itertools
import json
import operator

import pytest

import mempool
from mempool._cli.plan import main

torch = pytest.importorskip("torch")
nn = torch.nn


def export(forward, *inputs, dynamic_shapes=None, **members):
    module = type("Module", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        (module.register_buffer if torch.is_tensor(member) else module.add_module)(name, member)
    return torch.export.export(module.eval(), inputs, dynamic_shapes=dynamic_shapes)


def run_in_arena(program, plan, *inputs):
    """Keeps each planned value only at its offset, in row-major order."""
    arena = torch.full((plan.size,), 255, dtype=torch.uint8)
    nodes, feeds = list(program.graph.nodes), iter(inputs)
    weights = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    runner = torch.fx.Interpreter(program.graph_module)

    def store(name, value):
        if name not in plan.names:
            return value
        assert value.nbytes == plan.size_of(name)
        held = arena[plan.offset_of(name) :][: value.nbytes].view(value.dtype).view(value.shape)
        return held.copy_(value.clone())

    for node in (nodes[index] for index in plan.order):
        if node.op == "placeholder":
            value = weights[targets[node.name]] if targets[node.name] else next(feeds)
        else:
            with torch.no_grad():
                value = runner.run_node(node)
        if node.op == "output":
            return value
        if isinstance(value, tuple | list):
            names = {user.args[1]: user.name for user in node.users}
            copies = [item.clone() for item in value]
            value = [store(names.get(place), item) for place, item in enumerate(copies)]
        runner.env[node] = value if node.target is operator.getitem else store(node.name, value)


def tangled(self, input):
    a = self.linear(input).relu_()
    turned = a.t()
    flat = a.reshape(-1)
    b = torch.tanh(a) + turned
    left, right = b.chunk(2, 1)
    wide, wider = left.repeat(9, 1), right.repeat(20, 1)
    with torch.no_grad():
        top = wide.max(0).values * 2
    picked = torch.cond(top.sum() > 0, lambda x: x.sin().cos(), lambda x: x + 1, (top,))
    mask = (flat > 0).unsqueeze(0)
    return picked + wider.sum(0), torch.where(
        mask, flat * (self.linear.bias * torch.tensor(2.0)).exp().sum(), 1.0
    )


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    return export(tangled, torch.ones(6, 6), linear=nn.Linear(6, 6))


def test_results_out_of_the_arena_are_pytorchs(program):
    x = torch.randn(6, 6)
    expected, sizes = program.module()(x), []
    for share, reorder in itertools.product(("none", "views", "in-place"), (False, True)):
        plan = mempool.plan_model(program, share=share, reorder=reorder, time_limit=0.1)
        torch.testing.assert_close(tuple(run_in_arena(program, plan, x)), expected)
        sizes.append(plan.size)
    assert sizes[-1] < sizes[-2] <= sizes[0]
    assert plan.offset_of("reshape") == plan.offset_of("linear") != plan.offset_of("t")
    assert "exp" not in plan.names and "cond/true_graph_0/sin" in plan.names


def test_a_file_is_planned_and_saved_in_its_new_order(program, tmp_path, capsys):
    source, out = tmp_path / "m.pt2", tmp_path / "new.pt2"
    torch.export.save(program, source)
    assert main([str(source), "--reorder", "--json", "-o", str(out), "--time-limit", "0.2"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["savings"]["reorder"] > 0
    assert mempool.plan_model(out, time_limit=0).lower_bound == report["lower_bound"]
    x = torch.randn(6, 6)
    torch.testing.assert_close(torch.export.load(out).module()(x), program.module()(x))

    source.write_bytes(source.read_bytes()[:2000])
    assert main([str(source)]) == 2
    assert "m.pt2: the archive is cut short" in capsys.readouterr().err
    torch.save({}, source)
    assert main([str(source)]) == 2
    assert "what torch.save or TorchScript wrote" in capsys.readouterr().err


def test_symbolic_and_data_dependent_sizes():
    batch = torch.export.Dim("batch", max=64)
    program = export(
        lambda self, x: (x * 2).nonzero().float(), torch.ones(3, 4), dynamic_shapes=[{0: batch}]
    )
    for dims in ({"batch": 8}, {"x:0": 8}):
        assert mempool.plan_model(program, dims, sizes={"nonzero": 512}).sizes == [
            128,
            128,
            512,
            256,
        ]
    for dims, message in [
        ({}, "--dim x:0=N"),
        ({"batch": 65}, "outside the exported range"),
    ]:
        with pytest.raises(ValueError, match=message):
            mempool.plan_model(program, dims)
    assert mempool.plan_model(program, {"batch": 8}).sizes == [128, 128, 8 * 4 * 2 * 8, 256]
    program = export(lambda self, x: torch.ones(x.sum().item()), torch.ones(3, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"(?s)'ones', made by aten.ones.*--size ones=BYTES"):
        mempool.plan_model(program)


def test_a_write_through_a_view_is_followed():
    def forward(self, x):
        y = torch.zeros(4, 4)
        y[1] = x
        self.cache.add_(x)
        return y + self.cache * 2

    program = export(forward, torch.ones(4), cache=torch.zeros(4))
    with pytest.warns(UserWarning, match="run_decompositions"):
        plan = mempool.plan_model(program, share="in-place", reorder=True)
    x = torch.arange(4.0)
    *_, found = run_in_arena(program.run_decompositions({}), plan, x)
    torch.testing.assert_close(found, program.module()(x))


@pytest.mark.parametrize("copy", [torch.clone, lambda h: torch.alias_copy(h.view(-1))])
@pytest.mark.parametrize("writes_copy", [False, True])
def test_a_copy_is_apart_from_its_original_if_either_is_written(copy, writes_copy):
    def forward(self, x):
        h = x * 2
        old = copy(h)
        (old if writes_copy else h).add_(1)
        return h * old

    x = torch.arange(4.0)
    program = export(forward, x)
    for share, reorder in itertools.product(("views", "in-place"), (False, True)):
        plan = mempool.plan_model(program, share=share, reorder=reorder)
        torch.testing.assert_close(run_in_arena(program, plan, x)[0], 2 * x * (2 * x + 1))


@pytest.mark.filterwarnings("ignore:the program writes")
@pytest.mark.parametrize("share", ["none", "in-place"])
def test_what_is_written_back_is_updated_where_it_lies(share):
    def forward(self, x, position):
        before = self.cache.clone().sum(0)
        self.cache[position] = x.add_(1)
        self.cache.mul_(2).index_copy_(0, position + 1, x)
        return (self.cache.view(-1, 8).sum(0) + before).cumsum(0), x[0].cumsum(0).sin()

    inputs = (torch.ones(1, 8), torch.tensor([3]))
    program = export(forward, *inputs, cache=torch.zeros(512, 8))
    plan = mempool.plan_model(program, share=share, reorder=True, time_limit=0.1)
    assert {"b_cache", "index_put", "mul", "index_copy"}.isdisjoint(plan.names)
    assert plan.size < 1.1 * 512 * 8 * 4
    with_x = {name for name in plan.names if plan.offset_of(name) == plan.offset_of("x")}
    assert {"x", "add"} <= with_x and not any(name.startswith(("sum", "cum")) for name in with_x)
    names = [node.name for node in plan.reordered_model().graph.nodes]
    assert names.index("clone") < names.index("index_put")


def test_what_weights_alone_make_is_counted():
    def forward(self, x):
        return x @ (torch.ones(64, 64).tril() * self.weight.view(64, 1))

    plan = mempool.plan_model(export(forward, torch.ones(1, 64), weight=torch.ones(64)))
    assert (plan.size, plan.left_out_bytes) == (2 * 64 * 4, 3 * 64 * 64 * 4)


def test_operators_are_named_as_aten_does(program):
    mempool.plan_model(program, share="in-place", in_place_ops=["Softmax"], time_limit=0)
    with pytest.raises(ValueError, match="'rellu' is not an operator"):
        mempool.plan_model(program, share="in-place", not_in_place=["rellu"])


def test_a_loop_has_copies_of_what_it_carries():
    def forward(self, x):
        def body(turn, x):
            return turn + 1, (x @ self.weight).sin()

        return torch.while_loop(lambda turn, x: turn < 3, body, (torch.tensor(0), x))[1]

    plan = mempool.plan_model(export(forward, torch.ones(2, 64), weight=torch.ones(64, 64)))
    assert plan.size_of("while_loop/bodies") == 2 * 512 + 8


def test_a_module_must_be_exported_first():
    with pytest.raises(TypeError, match=r"pass it to torch\.export\.export"):
        mempool.plan_model(nn.ReLU())
