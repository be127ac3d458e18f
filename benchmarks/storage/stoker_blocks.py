from functools import partial

from benchmarks.storage import stoker_shards

stream = partial(stoker_shards.stream, shuffle="blocks")
