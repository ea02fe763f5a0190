"""`mempool.executorch.planning_pass`, judged by ExecuTorch's own runtime."""

import copy

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("executorch.exir")

from executorch.exir.passes import MemoryPlanningPass  # noqa: E402
from executorch_programs import Lowered, assert_same, edge_of, module_of  # noqa: E402
from torch._higher_order_ops.map import map as map_rows  # noqa: E402
from torch._higher_order_ops.scan import scan  # noqa: E402

from mempool.executorch import IN_PLACE_OPS, planning_pass  # noqa: E402

nn, export = torch.nn, torch.export.export


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def block(self, x):
    wide, wider = x.repeat(4, 1), x.repeat(6, 1)
    hidden = self.linear(x).view(-1).sin().view_as(x)
    mixed = (hidden.tanh() + hidden).cumsum(0).softmax(-1)
    return self.linear(mixed) + wide.exp().sum(0) + wider.cos().sum(0)


@pytest.fixture(scope="module")
def program():
    return export(module_of(block, linear=nn.Linear(8, 8)), (torch.ones(32, 8),))


@pytest.fixture(scope="module")
def edge(program):
    return edge_of(program)


def test_each_step_saves_memory_and_changes_no_bit(program, edge):
    x = torch.randn(32, 8)
    stock = Lowered(edge, MemoryPlanningPass())
    choices = ({"not_in_place": IN_PLACE_OPS}, {}, {"reorder": True})
    packed, default, reordered = (Lowered(edge, planning_pass(**each)) for each in choices)
    assert stock.size >= packed.size > default.size > reordered.size
    for lowered in (packed, default, reordered):
        assert_same(lowered(x), stock(x))
    torch.testing.assert_close(stock(x)[0], program.module()(x))


def test_executorchs_plan_is_kept_if_the_search_finds_a_larger_one(edge, monkeypatch):
    planner = planning_pass(reorder=True)
    pack = planner._pack_blocks
    monkeypatch.setattr(planner, "_pack_blocks", lambda *a: pack(*a)._replace(size=1 << 20))
    stock = Lowered(edge, MemoryPlanningPass())
    assert Lowered(edge, planner).manager.buffer == stock.manager.buffer


def test_unplanned_inputs_and_outputs_and_a_wider_alignment(edge):
    x = torch.randn(32, 8)
    options = {"alloc_graph_input": False, "alloc_graph_output": False, "alignment": 128}
    ours = Lowered(edge, planning_pass(reorder=True, **options))
    stock = Lowered(edge, MemoryPlanningPass(**options))
    assert ours.size < stock.size
    assert_same(ours(x), stock(x))
    (method,) = ours.manager.executorch_program.execution_plan
    places = [getattr(value.val, "allocation_info", None) for value in method.values]
    assert [places[index] for index in (*method.inputs, *method.outputs)] == [None, None]
    assert {place.memory_offset % 128 for place in places if place} == {0}


def test_several_memory_ids(edge):
    class Assigning:
        def __init__(self, planner):
            self.planner = planner

        def run(self, module, signature):
            for node in module.graph.nodes:
                if "exp" in node.name or "tanh" in node.name:
                    node.meta["spec"].mem_id = 3
            return self.planner.run(module, signature)

    x = torch.randn(32, 8)
    ours = Lowered(edge, Assigning(planning_pass(reorder=True)))
    stock = Lowered(edge, Assigning(MemoryPlanningPass()))
    assert ours.arenas["forward"][0] < stock.arenas["forward"][0]
    assert ours.arenas["forward"][1:] == stock.arenas["forward"][1:] == [0, 4096]
    assert_same(ours(x), stock(x))


def test_the_xnnpack_delegate_keeps_its_padding():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    def forward(self, x):
        return self.linear(self.linear(x).repeat(8, 1).erf()[:4])

    x = torch.randn(32, 8)
    program = export(module_of(forward, linear=nn.Linear(8, 8)), (x,))
    edge = edge_of(program, [XnnpackPartitioner()])
    ours, stock = Lowered(edge, planning_pass(reorder=True)), Lowered(edge, MemoryPlanningPass())
    assert ours.size < stock.size
    assert_same(ours(x), stock(x))
    (method,) = ours.manager.executorch_program.execution_plan
    specs = [node.meta.get("spec") for node in ours.manager.exported_program().graph.nodes]
    placed = [spec for spec in specs if getattr(spec, "mem_offset", None) is not None]
    assert method.delegates
    assert ours.size == max(spec.mem_offset + spec.allocated_memory for spec in placed) + 64


def decode(self, x, position):
    self.keys[:, position] = x
    # Its old value is read after the new one is made, so the two need a place each.
    old = self.total.view(-1)
    new = self.total + x
    change = (new.view(-1) - old * 2).sum()
    self.total.copy_(new)
    return (self.keys.sum(1) + change).relu()


@pytest.fixture(scope="module")
def decoder():
    module = module_of(decode, keys=torch.zeros(2, 256, 8), total=torch.zeros(2, 1, 8))
    inputs = (torch.ones(2, 1, 8), torch.tensor([0]))
    peek = module_of(lambda self: self.keys.sum(1), keys=module.keys)
    return module, edge_of({"forward": export(module, inputs), "peek": export(peek, ())})


@pytest.mark.parametrize("reinplace", [False, True])
def test_a_cache_is_updated_where_it_lies(decoder, reinplace):
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    module, edge = copy.deepcopy(decoder[0]), decoder[1]
    passes = [InitializedMutableBufferPass(["keys", "total"])]
    ours = Lowered(edge, planning_pass(reorder=True), passes=passes, run_reinplace_pass=reinplace)
    assert ours.arenas["forward"][0] < 1.1 * module.keys.nbytes
    for position in range(3):
        inputs = (torch.randn(2, 1, 8), torch.tensor([position]))
        torch.testing.assert_close(ours(*inputs)[0], module(*inputs))


def test_methods_that_share_their_state(decoder):
    ours = Lowered(decoder[1], planning_pass(share_mutable_buffers=True))
    stock = Lowered(decoder[1], MemoryPlanningPass(share_mutable_buffers=True))
    assert ours.arenas["forward"][1] == ours.arenas["peek"][1] == stock.arenas["peek"][1]
    assert ours.size <= stock.size
    keys = torch.randn(2, 256, 8)
    for position in range(256):
        ours(keys[:, [position]], torch.tensor([position]))
    torch.testing.assert_close(ours(method="peek")[0], keys.sum(1))


def test_dynamic_shapes_up_to_their_bounds():
    def forward(self, x, y):
        table = y.exp().view(1, -1) + x.sin().view(-1, 1)
        return torch.cat([(table.relu().softmax(0) + table).sum(1), y.cos()])

    module = module_of(forward)
    lengths = [{0: torch.export.Dim(name, max=16)} for name in "mn"]
    edge = edge_of(export(module, (torch.ones(3), torch.ones(5)), dynamic_shapes=lengths))
    ours = Lowered(edge, planning_pass(reorder=True))
    assert ours.size < Lowered(edge, MemoryPlanningPass()).size
    for shapes in ((16, 16), (2, 9), (16, 1)):
        inputs = [torch.randn(length) for length in shapes]
        torch.testing.assert_close(ours(*inputs)[0], module(*inputs))


def test_the_parts_of_a_concatenation_are_made_inside_it():
    def forward(self, x):
        kept = x.cos().repeat(1, 4, 1)
        inner = torch.cat([x.repeat(1, 8, 1).sin(), x.repeat(1, 8, 1).exp()], 1)
        return torch.cat([inner, kept, x, x], 1).sum(1) + kept.sum(1)

    module, x = module_of(forward), torch.randn(1, 1, 256)
    ours = Lowered(edge_of(export(module, (x,))), planning_pass())
    assert ours.size == (22 + 4 + 1) * x.nbytes
    torch.testing.assert_close(ours(x)[0], module(x))


def test_control_flow():
    def forward(self, x, flag):
        def nested(x):
            return torch.cond(x.sum() > 0, lambda x: x.exp().neg(), lambda x: x * x, (x.sin(),))

        def step(total, row):
            return total.view(2, 4).cos().view(8) + row, (total * row).tanh()

        hidden = x.sin()
        first = torch.cond(flag, nested, lambda x: x.cos().abs(), (hidden,))
        second = torch.cond(flag, lambda x: x.relu(), lambda x: x.clone(), (x.tanh(),))
        rows = map_rows(lambda row, y: row.exp() + y.view(-1).sum(), first, second)
        total, steps = scan(step, hidden[0].clone(), rows.sigmoid())
        return first.view(-1).cumsum(0), second + hidden, total + steps

    module = module_of(forward)
    edge = edge_of(export(module, (torch.ones(4, 8), torch.tensor(True))))
    ours = Lowered(edge, planning_pass(reorder=True))
    assert ours.size < Lowered(edge, MemoryPlanningPass()).size
    for sign, flag in ((1, True), (-1, True), (1, False)):
        inputs = (sign * torch.rand(4, 8), torch.tensor(flag))
        with torch.compiler.set_stance("force_eager"):
            torch.testing.assert_close(ours(*inputs), list(module(*inputs)))


def test_a_misspelt_operator_is_refused():
    with pytest.raises(ValueError, match=r"'sofmax' is not an operator .* nearest is '_softmax'"):
        planning_pass(not_in_place=["gelu", "sofmax"])
