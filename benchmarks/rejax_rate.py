"""Prints the steps a second of Rejax, which like PureJaxRL compiles envs and learning into one JAX program.

python benchmarks/rejax_rate.py WORKLOAD

It needs an environment with rejax 0.1.3 and gymnax 0.0.9. Compiling is not timed.
"""

import sys
import time

import jax
from rejax import PPO
from workloads import WORKLOADS

ROLLOUTS = 16


def main() -> None:
    workload = WORKLOADS[sys.argv[1]]
    shared, rollout = workload.shared, workload.n_envs * workload.shared["n_steps"]
    ppo = PPO.create(
        env=workload.env,
        num_envs=workload.n_envs,
        num_steps=shared["n_steps"],
        num_minibatches=rollout // shared["batch_size"],
        num_epochs=shared["n_epochs"],
        learning_rate=shared["learning_rate"],
        ent_coef=0.0,
        max_grad_norm=0.5,
        agent_kwargs={"hidden_layer_sizes": workload.network["net_arch"], "activation": "tanh"},
    )
    train = jax.jit(lambda state: jax.lax.fori_loop(0, ROLLOUTS, lambda _, each: ppo.train_iteration(each), state))
    state = ppo.init_state(jax.random.PRNGKey(0))
    compiled = train.lower(state).compile()
    started = time.perf_counter()
    jax.block_until_ready(compiled(state))
    print(ROLLOUTS * rollout / (time.perf_counter() - started))


if __name__ == "__main__":
    main()
