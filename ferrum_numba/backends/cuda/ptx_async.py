"""The PTX vocabulary of asynchronous work: copies, the barriers that count them, and launches.

Shared addresses have 32 bits. `where` is as in `ptx`. All need sm_90 unless they say otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrum_numba.backends.cuda.ptx import _emit
from ferrum_numba.jit.assembly import inline_ptx
from ferrum_numba.jit.control import Condition
from ferrum_numba.jit.values import Value

_I32, _I64 = np.dtype(np.int32), np.dtype(np.int64)


def copy_async(target: Value, offset: int, source: Value, nbytes: int, valid: Value) -> None:
    """`cp.async` (sm_80): start to copy 4, 8 or 16 bytes to shared memory; zeros unless `valid`."""
    opcode = f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global"
    text = f"{{.reg .pred p; setp.eq.s32 p, $2, 0; {opcode} [$0+{offset}], [$1], {nbytes}, p;}}"
    inline_ptx(text, [], target, source, valid.astype(_I32))


def commit_copies() -> None:
    """`cp.async.commit_group` (sm_80)."""
    inline_ptx("cp.async.commit_group;", [])


def wait_for_copies(pending: int) -> None:
    """`cp.async.wait_group` (sm_80): all but this thread's latest `pending` groups have landed."""
    inline_ptx(f"cp.async.wait_group {pending};", [])


def init_mbarrier(barrier: Value, arrivals: int, where: Condition = True) -> None:
    """`mbarrier.init`: each phase ends after so many arrivals."""
    _emit(f"mbarrier.init.shared::cta.b64 [$0], {arrivals};", [], [barrier], where)


def publish_mbarriers() -> None:
    """`fence.mbarrier_init`: the cluster sees new mbarriers after its next barrier."""
    inline_ptx("fence.mbarrier_init.release.cluster;", [])


def arrive(barrier: Value, where: Condition = True) -> None:
    """`mbarrier.arrive`."""
    _emit("mbarrier.arrive.shared::cta.b64 _, [$0];", [], [barrier], where)


def arrive_in_cluster(barrier: Value, where: Condition = True) -> None:
    """`mbarrier.arrive`, at an address from `ptx.address_in_block`."""
    _emit("mbarrier.arrive.shared::cluster.b64 _, [$0];", [], [barrier], where)


def arrive_expecting(barrier: Value, nbytes: int) -> None:
    """`mbarrier.arrive.expect_tx`: the phase also waits for so many bytes to be counted."""
    inline_ptx(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {nbytes};", [], barrier)


def send(target: Value, words: Sequence[Value], barrier: Value, where: Condition = True) -> None:
    """`st.async`: four words go to a block of the cluster, whose mbarrier counts their bytes."""
    opcode = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
    _emit(f"{opcode} [$0], {_corner(2, 4)}, [$1];", [], [target, barrier, *words], where)


def wait_for_phase(barrier: Value, parity: Value) -> None:
    """`mbarrier.try_wait.parity`, until the phase of that parity has ended."""
    wait = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;"
    inline_ptx(f"{{.reg .pred p; AGAIN: {wait} @!p bra AGAIN;}}", [], barrier, parity)


def publish_shared() -> None:
    """`fence.proxy.async`: later bulk copies and `wgmma` see this thread's shared stores."""
    inline_ptx("fence.proxy.async.shared::cta;", [])


def tensor_map(position: int) -> Value:
    """The address of one of the launch's `tensor_maps`."""
    text = "{.reg .u64 first; mov.u64 first, tensor_maps; cvta.param.u64 $0, first;}"
    return inline_ptx(text, [_I64], pure=True)[0] + 128 * position


def prefetch_tensor_map(address: Value) -> None:
    """`prefetch.tensormap`."""
    inline_ptx("prefetch.tensormap [$0];", [], address)


def _corner(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def load_box(
    target: Value,
    tensor: Value,
    corner: Sequence[Value],
    barrier: Value,
    blocks: Value | None = None,
    offsets: Sequence[Value] = (),
) -> None:
    """`cp.async.bulk.tensor`: start to copy a box, here or to a mask of the cluster's `blocks`.

    A map that has `pixels` takes `offsets`.
    """
    rank, mode = len(corner), ".im2col" if offsets else ""
    opcode = (
        f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes"
    )
    operands, inputs = f"[$0], [$1, {_corner(3, rank)}], [$2]", [target, tensor, barrier, *corner]
    if offsets:
        operands += f", {_corner(len(inputs), len(offsets))}"
        inputs += [offset.astype(np.int16) for offset in offsets]
    if blocks is not None:
        opcode, operands = f"{opcode}.multicast::cluster", f"{operands}, ${len(inputs)}"
        inputs.append(blocks.astype(np.int16))
    inline_ptx(f"{opcode} {operands};", [], *inputs)


def store_box(
    tensor: Value, corner: Sequence[Value], source: Value, where: Condition = True
) -> None:
    """`cp.async.bulk.tensor`: start to write the part of a box that lies inside the tensor."""
    opcode = f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group"
    _emit(f"{opcode} [$0, {_corner(2, len(corner))}], [$1];", [], [tensor, source, *corner], where)


def commit_boxes() -> None:
    """`cp.async.bulk.commit_group`."""
    inline_ptx("cp.async.bulk.commit_group;", [])


def wait_for_boxes(pending: int) -> None:
    """`cp.async.bulk.wait_group.read`: all but the latest `pending` groups have been read."""
    inline_ptx(f"cp.async.bulk.wait_group.read {pending};", [])


def wait_for_earlier_launches() -> None:
    """`griddepcontrol.wait`: what a kernel that `follows` does before it touches global memory."""
    inline_ptx("griddepcontrol.wait;", [])


def admit_next_launch() -> None:
    """`griddepcontrol.launch_dependents`: a kernel that `follows` this one may start."""
    inline_ptx("griddepcontrol.launch_dependents;", [])


def follow_earlier_launches(follows: bool = True) -> None:
    """Both of the above, if the kernel `follows`, so that a chain of launches overlaps."""
    if follows:
        wait_for_earlier_launches()
        admit_next_launch()
