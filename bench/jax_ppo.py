"""The peer for training: PPO wholly in JAX on gymnax, with the whole run under one `jit`."""

import gymnax
import jax
import jax.numpy as jnp
import optax


def make_trainer(env_id, num_envs, horizon, epochs, minibatches, total_steps):
    """A function from a key to the share of each rollout's steps that ended an episode."""
    env, parameters = gymnax.make(env_id)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2e-3, eps=1e-5))
    inputs, actions = env.observation_space(parameters).shape[0], env.action_space(parameters).n

    def network(key, outputs, gain):
        shapes, gains = [(inputs, 64), (64, 64), (64, outputs)], [2**0.5, 2**0.5, gain]
        parts = zip(jax.random.split(key, 3), shapes, gains, strict=True)
        return [
            (jax.nn.initializers.orthogonal(g)(k, shape), jnp.zeros(shape[1]))
            for k, shape, g in parts
        ]

    def apply(layers, x):
        for weights, biases in layers[:-1]:
            x = jnp.tanh(x @ weights + biases)
        return x @ layers[-1][0] + layers[-1][1]

    def taken(log_probs, action):
        return (log_probs * jax.nn.one_hot(action, actions)).sum(-1)

    def loss(nets, batch):
        observations, action, old, advantages, returns = batch
        log_probs = jax.nn.log_softmax(apply(nets[0], observations))
        ratio = jnp.exp(taken(log_probs, action) - old)
        objective = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
        entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
        error = apply(nets[1], observations)[:, 0] - returns
        return (0.5 * error**2 - objective - 0.01 * entropy).mean()

    def descend(learner, batch):
        updates, state = optimizer.update(jax.grad(loss)(learner[0], batch), learner[1])
        return (optax.apply_updates(learner[0], updates), state), None

    def iteration(carry, key):
        learner, world = carry
        policy, critic = learner[0]

        def act(world, key):
            choosing, stepping = jax.random.split(key)
            log_probs = jax.nn.log_softmax(apply(policy, world[0]))
            action = jax.random.categorical(choosing, log_probs)
            keys = jax.random.split(stepping, num_envs)
            observations, state, reward, *flags, _ = jax.vmap(env.step, (0, 0, 0, None))(
                keys, world[1], action, parameters
            )
            return (observations, state), (
                world[0],
                action,
                taken(log_probs, action),
                reward,
                flags[0] | flags[-1],
            )

        def accumulate(later, step):
            error, done = step
            advantage = error + 0.99 * 0.95 * ~done * later
            return advantage, advantage

        acting, ordering = jax.random.split(key)
        world, (seen, action, old, reward, done) = jax.lax.scan(
            act, world, jax.random.split(acting, horizon)
        )
        values = apply(critic, jnp.concatenate([seen, world[0][None]]))[..., 0]
        errors = reward + 0.99 * ~done * values[1:] - values[:-1]
        advantages = jax.lax.scan(accumulate, jnp.zeros(num_envs), (errors, done), reverse=True)[1]
        scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        size = horizon * num_envs
        order = jax.vmap(lambda key: jax.random.permutation(key, size))(
            jax.random.split(ordering, epochs)
        )
        order = order.reshape(epochs * minibatches, -1)
        columns = seen, action, old, scaled, advantages + values[:-1]
        learner = jax.lax.scan(
            descend, learner, [x.reshape(size, *x.shape[2:])[order] for x in columns]
        )[0]
        return (learner, world), done.mean()

    @jax.jit
    def train(key):
        keys = jax.random.split(key, 4)
        nets = network(keys[0], actions, 0.01), network(keys[1], 1, 1.0)
        world = jax.vmap(env.reset, (0, None))(jax.random.split(keys[2], num_envs), parameters)
        rollouts = jax.random.split(keys[3], total_steps // (num_envs * horizon))
        return jax.lax.scan(iteration, ((nets, optimizer.init(nets)), world), rollouts)[1]

    return train
