"""Records many envs that step in one call: Gymnasium's vector envs, pools such as EnvPool, and batched simulators."""
