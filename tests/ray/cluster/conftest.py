"""These tests run only through test_cluster.py, which confines their process."""

import contextlib
import os

import psutil
import pytest
import ray
from ray._private import internal_api
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from support.ray import start_cluster

from stepwell.integrations.ray import ShardedTable

# The last node has a name, by which a shard finds it again when it has been away.
NODES = [{"num_cpus": 1}, {"num_cpus": 1}, {"num_cpus": 1, "resources": {"node:last": 1}}]


class Nodes:
    """The tests' own process is on the head, which has no shard."""

    def __init__(self):
        self.cluster, self.nodes = start_cluster(NODES)

    def on(self, table, shard, function, *args):
        """Starts `function(table, *args)` as a task on that shard's node."""
        node = NodeAffinitySchedulingStrategy(table._plan.places[shard].node, soft=False)
        return ray.remote(function).options(scheduling_strategy=node, max_retries=0).remote(table, *args)

    def process(self, table, shard):
        return psutil.Process(ray.get(table._plan.actors[shard].__ray_call__.remote(lambda _: os.getpid())))

    def own_objects(self):
        """The statistics of this node's object store."""
        head = self.cluster.head_node
        return internal_api.node_stats(head.node_ip_address, head.node_manager_port, False).store_stats

    def alive(self):
        return sum(node["Alive"] for node in ray.nodes())

    def remove(self, table, shard):
        """Returns the options that bring it back."""
        index = [node.node_id for node in self.nodes].index(table._plan.places[shard].node)
        process = self.process(table, shard)
        process.suspend()
        self.cluster.remove_node(self.nodes[index], allow_graceful=False)
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        return NODES[index]


@pytest.fixture(scope="session")
def nodes():
    nodes = Nodes()
    yield nodes
    ray.shutdown()
    nodes.cluster.shutdown()


@pytest.fixture(scope="session")
def make(nodes, tmp_path_factory):
    def make(name="replay", **options):
        defaults = {
            "path": tmp_path_factory.mktemp("shards"),
            "ram": "32MB",
            "disk": "500MB",
            "seed": 0,
            "timeout": 120,
        }
        return ShardedTable(name, **defaults | options)

    return make
