"""Trains with SheepRL's command line, first stock and then through the launcher, and resumes each run.

It is one process, since importing SheepRL takes longer than a toy run. Run it in an empty folder.
"""

import hashlib
import json
import runpy
import sys
from pathlib import Path

import torch

COMMON = """
    hydra/job_logging=disabled hydra/hydra_logging=disabled metric.log_level=0 fabric.accelerator=cpu num_threads=1
    env.num_envs=2 env.sync_env=True env.capture_video=False algo.run_test=False checkpoint.every=40 root_dir=runs
    algo.per_rank_batch_size=4 algo.learning_starts=80 buffer.size=100 buffer.checkpoint=True buffer.memmap=True
"""
DREAMER = """
    env=gym env.id=CartPole-v1 algo.per_rank_sequence_length=4 algo.replay_ratio=0.1 algo.horizon=3 algo.dense_units=8
    algo.mlp_layers=1 algo.world_model.recurrent_model.recurrent_state_size=8 algo.world_model.stochastic_size=4
    algo.world_model.representation_model.hidden_size=8 algo.world_model.transition_model.hidden_size=8
    algo.mlp_keys.encoder=[state] algo.mlp_keys.decoder=[state] algo.cnn_keys.encoder=[] algo.cnn_keys.decoder=[]
"""
PIXELS = """
    env=dummy env.id=discrete_dummy algo.cnn_keys.encoder=[rgb] algo.cnn_keys.decoder=[rgb] env.max_episode_steps=17
    algo.world_model.encoder.cnn_channels_multiplier=2
"""
SAC = "env.id=Pendulum-v1 env.max_episode_steps=17 algo.replay_ratio=0.2 algo.hidden_size=8"
LATENTS = DREAMER.replace("algo.mlp_layers=1", "algo.world_model.discrete_size=4")
AUTOENCODER = "env=dummy env.id=continuous_dummy env.screen_size=64 algo.cnn_keys.encoder=[rgb] algo.replay_ratio=0.1"
RUNS = {
    "sac": f"exp=sac {SAC}",
    "dreamer_v2": f"exp=dreamer_v2 {DREAMER} buffer.type=episode algo.per_rank_pretrain_steps=1",
    "dreamer_v3": f"exp=dreamer_v3 {DREAMER} {PIXELS}",
    "sac_copied": f"exp=sac {SAC} checkpoint.memmap_buffer=copy buffer.sample_next_obs=True buffer.online=True",
    "droq": f"exp=droq {SAC} buffer.memmap=False",
    "dreamer_v1": f"exp=dreamer_v1 {DREAMER}",
    "dreamer_v3_5": f"exp=dreamer_v3_5 {LATENTS} algo.world_model.recurrent_model.hidden_size=8",
    "sac_ae": f"exp=sac_ae {AUTOENCODER} algo.hidden_size=4 algo.dense_units=4 algo.cnn_channels_multiplier=1",
    "p2e_dv2": f"exp=p2e_dv2_exploration {DREAMER} algo.per_rank_pretrain_steps=1 algo.ensembles.n=2",
}


def digest(value, into):
    """Of all the tensors in a checkpoint: the models and the optimizers."""
    if isinstance(value, torch.Tensor):
        into.update(value.numpy().tobytes())
    for part in value.values() if isinstance(value, dict) else ():
        digest(part, into)
    return into.hexdigest()


def train(module, name, options, steps):
    sys.argv = [module, *COMMON.split(), *options.split(), f"run_name={name}", f"algo.total_steps={steps}"]
    runpy.run_module(module, run_name="__main__")
    (path,) = Path().glob(f"**/{name}/*/checkpoint/ckpt_{steps}_0.ckpt")
    state = torch.load(path, weights_only=False)
    buffer = state["rb"][0]
    rows = [ring._added for ring in getattr(buffer, "_buf", ())] if isinstance(buffer.buffer, tuple) else None
    return path.resolve(), {
        "class": f"{type(buffer).__module__}.{type(buffer).__name__}",
        "models": digest(state, hashlib.sha256()),
        "added": rows or getattr(buffer, "_added", None) or len(buffer),
    }


def main(names):
    results = {}
    for side, module in {"stock": "sheeprl", "ours": "stepwell.integrations.sheeprl"}.items():
        for name in names:
            path, first = train(module, f"{side}_{name}", RUNS[name], 120)
            resume = f"{RUNS[name]} checkpoint.resume_from={path}"
            results.setdefault(name, {})[side] = [first, train(module, f"{side}_{name}_resumed", resume, 240)[1]]
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
