"""What both CPU methods do around their sums: padding the image, and writing a block of results.

An image is copied once, channels-last and with its padding, so that a tap is only an offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ferrum_numba.backends.cpu.executor import CACHE_LINE
from ferrum_numba.backends.cpu.kernels import vector_bytes
from ferrum_numba.backends.cpu.pool import threads_for
from ferrum_numba.backends.cpu.program import Buffer, Call, Counter, Linear, Loop, Slot, Stage
from ferrum_numba.backends.cpu.records import Span
from ferrum_numba.blas.cpu.blocks import EVERYWHERE, Band, Place
from ferrum_numba.blas.cpu.methods import even_block, lanes_for
from ferrum_numba.blas.cpu.packing import Pack, Panels
from ferrum_numba.blas.cpu.writing import Operand, Parts, Write
from ferrum_numba.blas.product import Matrix
from ferrum_numba.core.dtypes import DType
from ferrum_numba.core.integers import ceil_div, round_up
from ferrum_numba.dnn.convolution.correlation import Correlation
from ferrum_numba.dnn.convolution.cpu.kernels import Clear

SQUARE = 8  # the side of what `Pack` transposes at a time, and may write beyond a row
WHOLE_ROWS = Band(-EVERYWHERE, EVERYWHERE)
_BLOCK_PIXELS = 192  # whose sums fit a first-level cache
_CYCLES_PER_THREAD = 100_000
_IMAGES_PER_THREAD = 4  # from which each thread takes whole ones

Body = tuple[Call | Loop, ...]


class Cut:
    """An axis in blocks, which a counter runs over."""

    def __init__(self, size: int, block: int = 1) -> None:
        self.size, self.block, self.counter = size, block, Counter(ceil_div(size, block))
        self.number = Linear.of(self.counter) if self.counter.count > 1 else Linear()
        self.start = self.number * block
        self.span = Span(size - self.start, block)


def whole(size: int) -> Span:
    return Span(size, size)


def repeated(cuts: Sequence[Cut], *body: Call | Loop) -> Body:
    for cut in cuts:
        body = (Loop(cut.counter, body),) if cut.counter.count > 1 else body
    return body


def address_of(x: Matrix, starts: Sequence[Linear], steps: Sequence[int]) -> Linear:
    moves = (start * step for start, step in zip(starts, steps, strict=True))
    return sum(moves, Linear.of(Slot(x.slot)) + x.offset)


def copier(source: DType, target: DType, place: Place, columns: int, transposes: bool) -> Pack:
    """It writes zeros from a row's end to a whole vector, unless it `transposes`."""
    lanes = lanes_for(columns, target)
    if place.across == source.itemsize or columns == 1:
        return Pack(source, target, "across", lanes)
    if transposes and place.down == source.itemsize:
        return Pack(source, target, "down", min(lanes, SQUARE))
    return Pack(source, target, "scattered", lanes)


def threads_of(problem: Correlation) -> int:
    products = problem.groups * problem.filters * (problem.channels * problem.taps + 16)
    cycles = problem.pixels * products * problem.accumulator.itemsize // 64
    return threads_for(cycles, _CYCLES_PER_THREAD)


class Blocks:
    """A pixel of an image has `runs` of `depth` channels, and a pixel of sums has `width`.

    `inputs` are the source's channels in a run, and `outputs` those of the block of results.
    """

    name: str
    runs: int
    depth: int
    width: int
    inputs: Span
    outputs: Span
    groups: Cut
    filters: Cut

    def __init__(self, problem: Correlation, tile_pixels: int) -> None:
        self.problem, self.itemsize = problem, problem.accumulator.itemsize
        x, y, z, batch = (axis.results for axis in problem.axes)
        columns = Cut(x, even_block(x, _BLOCK_PIXELS, tile_pixels))
        rows = Cut(y, even_block(y, _BLOCK_PIXELS // columns.block))
        self.pixels, self.images = (columns, rows, Cut(z)), Cut(batch)
        self.threads = threads_of(problem)

    def channel_step(self, x: Matrix) -> int:
        """From one of the `inputs` or `outputs` to the next."""
        raise NotImplementedError

    def pack_weights(self) -> Body:
        """Those of the current group and filters, into shared memory."""
        raise NotImplementedError

    def multiply(self, image: Place, offsets: Sequence[int], sums: Place) -> Body:
        """`offsets` are from tap to tap along each axis."""
        raise NotImplementedError

    def stage(self, cuts: Sequence[Cut], *body: Call | Loop) -> Stage:
        stage = Stage(tuple(cut.counter for cut in cuts if cut.counter.count > 1), body)
        return replace(stage, threads=min(self.threads, stage.items))

    def _image_steps(self) -> list[int]:
        """Along each axis, and then the size of the image. Rows have room for overruns."""
        x, y, z, _ = self.problem.axes
        pixel = self.runs * self.depth * self.itemsize
        row = round_up((x.extent + SQUARE) * pixel, CACHE_LINE) + CACHE_LINE
        return [pixel, row, row * y.extent, row * y.extent * z.extent]

    def _copy_image(self, image: Linear, rows: Cut, planes: Cut, runs: Cut) -> Call:
        problem, x, steps = self.problem, self.problem.x, self._image_steps()
        starts = rows.start, planes.start, self.images.start, self.groups.start, runs.start
        first = address_of(x, starts, (*x.folded, *x.batch, x.across))
        source = Place(first, x.folded[0], x.down, self.channel_step(x))
        image += sum(-axis.start * step for axis, step in zip(problem.axes, steps, strict=True))
        image += rows.start * steps[1] + planes.start * steps[2]
        image += runs.start * (self.depth * self.itemsize)
        fills_squares = self.depth % min(SQUARE, lanes_for(self.depth, problem.accumulator)) == 0
        kernel = copier(x.dtype, problem.accumulator, source, self.depth, fills_squares)
        target = Panels(image, steps[1], 0, steps[0], self.depth)
        return kernel.on(rows.span, whole(problem.axes[0].size), self.inputs, source, target)

    def write(self, sums: Place) -> Body:
        """The sums of a result whose pixels lie together are first transposed."""
        problem, (columns, rows, _), size = self.problem, self.pixels, self.itemsize
        matrices, dtype = (problem.out, *problem.terms.values()), problem.accumulator
        cuts = *self.pixels, self.images, self.groups, self.filters
        places = [
            Place(
                address_of(x, [cut.start for cut in cuts], (*x.row_steps, *x.batch, x.across)),
                x.folded[0], x.down, self.channel_step(x),
            )
            for x in matrices
        ]  # fmt: skip
        spans = rows.span, columns.span, self.outputs
        turn: Body = ()
        if 0 < abs(places[0].down) < abs(places[0].across) or not places[0].across:
            pitch = round_up(columns.block, SQUARE) * size
            plane = rows.block * pitch + CACHE_LINE
            turned = Buffer().holding(plane * round_up(self.width, SQUARE))
            target = Panels(turned, pitch, 0, plane, columns.block)
            turner = Pack(dtype, dtype, "down", min(SQUARE, vector_bytes() // size))
            turn = (turner.on(rows.span, self.outputs, columns.span, sums.transposed, target),)
            spans, sums = (self.outputs, rows.span, columns.span), Place(turned, plane, pitch, size)
            places = [Place(x.address, x.across, x.item, x.down) for x in places]
        out, *terms = map(_operand, matrices, places)
        out = out._replace(order="dense" if out.order == "dense" else "scattered")
        named = tuple(zip(problem.terms, terms, strict=True))
        kernel = Write(problem.finish, dtype, out, named, vector_bytes() // size)
        return *turn, kernel.on(*spans, WHOLE_ROWS, Parts(1, 0), sums, *places)

    def sums(self) -> Place:
        """A thread's room for those of one block."""
        (columns, rows, _), pixel = self.pixels, self.width * self.itemsize
        row = columns.block * pixel
        return Place(Buffer().holding(rows.block * row), row, pixel, self.itemsize)

    def window(self, image: Linear) -> Place:
        """The first tap of each pixel of the current block."""
        axes, steps = self.problem.axes[:3], self._image_steps()
        strides = [axis.stride * step for axis, step in zip(axes, steps, strict=False)]
        image = sum((cut.start * x for cut, x in zip(self.pixels, strides, strict=True)), image)
        return Place(image, strides[1], strides[0], self.itemsize)

    def blocks(self, image: Linear) -> tuple[list[Cut], Body]:
        """What an image's results are cut along, and how one block of them is made."""
        axes, sums = self.problem.axes[:3], self.sums()
        offsets = [x.dilation * step for x, step in zip(axes, self._image_steps(), strict=False)]
        multiply = self.multiply(self.window(image), offsets, sums)
        return [self.filters, *self.pixels], (*multiply, *self.write(sums))

    def _padded(self, image: Linear, parts: int) -> list[tuple[Sequence[Cut], Body]]:
        """The steps that copy an image, each with what it is cut along."""
        axes, runs = self.problem.axes, Cut(self.runs)
        lines = Cut(axes[1].size, ceil_div(axes[1].size, parts)), Cut(axes[2].size)
        copy = lines, repeated([runs], self._copy_image(image, *lines, runs))
        is_padded = any(axis.extent > axis.size for axis in axes)
        return [((), (Clear()(image, self._image_steps()[-1]),)), copy] if is_padded else [copy]

    def _room_for_images(self, count: int, shared: bool) -> Linear:
        pixel, *_, nbytes = self._image_steps()
        overrun = SQUARE * self.problem.axes[0].stride * pixel
        return Buffer(shared).holding(nbytes * count + overrun)

    def shared_images(self) -> tuple[Linear, list[Stage]]:
        """The current one of them, and the stages that copy them all."""
        image = self._room_for_images(self.groups.counter.count * self.images.size, True)
        number = self.images.number + self.groups.number * self.images.size
        image += number * self._image_steps()[-1]
        steps = self._padded(image, self.threads)
        return image, [self.stage([*cuts, self.groups, self.images], *body) for cuts, body in steps]

    def stages(self) -> list[Stage]:
        """With many images, each stays in the cache of the thread that copies it."""
        images, count = [self.groups, self.images], self.groups.counter.count * self.images.size
        weights = self.stage([self.filters, self.groups], *self.pack_weights())
        if count % self.threads == 0 or count >= _IMAGES_PER_THREAD * self.threads:
            image = self._room_for_images(1, False)
            steps = *self._padded(image, 1), self.blocks(image)
            calls = (each for cuts, body in steps for each in repeated(cuts, *body))
            return [weights, self.stage(images, *calls)]
        image, copies = self.shared_images()
        cuts, body = self.blocks(image)
        return [weights, *copies, self.stage([*cuts, *images], *body)]


def _operand(x: Matrix, place: Place) -> Operand:
    is_dense = place.across == x.dtype.itemsize
    return Operand(x.dtype, "dense" if is_dense else "scattered" if place.across else "same")
