"""The peer for training: PPO wholly in JAX on gymnax, with the whole run under one `jit`.

Its networks are vecconn's defaults: a convolution and a dense layer on a grid, a GRU if there is
memory, and then a policy and a value tower.
"""

from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import optax

HIDDEN, CHANNELS = 64, 16
GAMMA, GAE_LAMBDA, CLIP = 0.99, 0.95, 0.2


class Steps(NamedTuple):
    """Each is `[step, env, ...]`."""

    observations: jax.Array
    starts: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    advantages: jax.Array
    returns: jax.Array


def new_network(key, shape, actions, memory):
    keys = iter(jax.random.split(key, 11))

    def layer(*shape, gain=2**0.5):
        return jax.nn.initializers.orthogonal(gain)(next(keys), shape), jnp.zeros(shape[-1])

    network, width = {}, shape[0]
    if len(shape) == 3:
        network["conv"] = layer(9 * shape[2], CHANNELS)
        network["summary"] = layer((shape[0] - 2) * (shape[1] - 2) * CHANNELS, HIDDEN)
        width = HIDDEN
    if memory:
        network["embedding"] = layer(width, memory)
        network["from_input"] = layer(memory, 3 * memory, gain=1)
        network["from_state"] = layer(memory, 3 * memory, gain=1)
        width = memory
    for name, outputs, gain in (("policy", actions, 0.01), ("value", 1, 1)):
        hidden = [layer(width, HIDDEN), layer(HIDDEN, HIDDEN)]
        network[name] = [*hidden, layer(HIDDEN, outputs, gain=gain)]
    return network


def dense(layer, x):
    return x @ layer[0] + layer[1]


def tower(layers, x):
    for layer in layers[:-1]:
        x = jnp.tanh(dense(layer, x))
    return dense(layers[-1], x)


def forward(network, observations, starts, state):
    """Log-probabilities and values by step and env, and the last state."""
    x = observations.reshape(starts.size, *observations.shape[2:])
    if "conv" in network:
        # As a product on windows, since XLA's own convolution is far slower in a loop on a CPU.
        height, width = x.shape[1] - 2, x.shape[2] - 2
        windows = [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        x = jnp.concatenate(windows, -1).reshape(-1, 9 * x.shape[3])
        x = jax.nn.relu(dense(network["conv"], x)).reshape(starts.size, -1)
        x = jax.nn.relu(dense(network["summary"], x))
    if "embedding" in network:

        def gru(state, step):
            from_input, is_start = jnp.split(step[0], 3, -1), step[1]
            state = jnp.where(is_start[:, None], 0, state)
            from_state = jnp.split(dense(network["from_state"], state), 3, -1)
            reset = jax.nn.sigmoid(from_input[0] + from_state[0])
            update = jax.nn.sigmoid(from_input[1] + from_state[1])
            candidate = jnp.tanh(from_input[2] + reset * from_state[2])
            state = candidate + update * (state - candidate)
            return state, state

        sums = dense(network["from_input"], jnp.tanh(dense(network["embedding"], x)))
        state, x = jax.lax.scan(gru, state, (sums.reshape(*starts.shape, -1), starts))
        x = x.reshape(starts.size, -1)
    log_probs = jax.nn.log_softmax(tower(network["policy"], x)).reshape(*starts.shape, -1)
    return log_probs, tower(network["value"], x).reshape(starts.shape), state


def taken(log_probs, actions):
    return (log_probs * jax.nn.one_hot(actions, log_probs.shape[-1])).sum(-1)


def loss(network, steps, state):
    log_probs, values, _ = forward(network, steps.observations, steps.starts, state)
    ratio = jnp.exp(taken(log_probs, steps.actions) - steps.log_probs)
    clipped = ratio.clip(1 - CLIP, 1 + CLIP)
    objective = jnp.minimum(ratio * steps.advantages, clipped * steps.advantages)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return (0.5 * (values - steps.returns) ** 2 - objective - 0.01 * entropy).mean()


def advantages_of(rewards, done, values):
    def accumulate(later, step):
        error, done = step
        advantage = error + GAMMA * GAE_LAMBDA * ~done * later
        return advantage, advantage

    errors = rewards + GAMMA * ~done * values[1:] - values[:-1]
    return jax.lax.scan(accumulate, jnp.zeros(len(done[0])), (errors, done), reverse=True)[1]


def make_trainer(env_id, num_envs, horizon, epochs, minibatches, total_steps, memory=0):
    """A function from a key to each rollout's reward for an episode that ended."""
    env, parameters = gymnax.make(env_id)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2e-3, eps=1e-5))

    def descend(learner, batch):
        updates, state = optimizer.update(jax.grad(loss)(learner[0], *batch), learner[1])
        return (optax.apply_updates(learner[0], updates), state), None

    def shuffled(steps, state, key):
        """Minibatches of whole sequences, or with no memory of single steps."""
        if not memory:
            steps = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), steps)
            state = jnp.zeros((horizon * num_envs, 0))
        keys = jax.random.split(key, epochs)
        order = jax.vmap(lambda key: jax.random.permutation(key, len(state)))(keys)
        order = order.reshape(epochs * minibatches, -1)
        return jax.tree.map(lambda x: x[:, order].swapaxes(0, 1), steps), state[order]

    def iteration(carry, key):
        learner, world = carry

        def act(world, key):
            observations, envs, starts, state = world
            choosing, stepping = jax.random.split(key)
            log_probs, values, state = forward(learner[0], observations[None], starts[None], state)
            actions = jax.random.categorical(choosing, log_probs[0])
            following, envs, rewards, *flags, _ = jax.vmap(env.step, (0, 0, 0, None))(
                jax.random.split(stepping, num_envs), envs, actions, parameters
            )
            done = flags[0] | flags[-1]
            decided = observations, starts, actions, taken(log_probs[0], actions)
            return (following, envs, done, state), (decided, values[0], rewards, done)

        acting, ordering = jax.random.split(key)
        first_state, keys = world[3], jax.random.split(acting, horizon)
        world, (decided, values, rewards, done) = jax.lax.scan(act, world, keys)
        last = forward(learner[0], world[0][None], world[2][None], world[3])[1]
        advantages = advantages_of(rewards, done, jnp.concatenate([values, last]))
        scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        steps = Steps(*decided, scaled, advantages + values)
        learner = jax.lax.scan(descend, learner, shuffled(steps, first_state, ordering))[0]
        return (learner, world), rewards.sum() / done.sum().clip(1)

    @jax.jit
    def train(key):
        keys = jax.random.split(key, 3)
        shape, actions = env.observation_space(parameters).shape, env.action_space(parameters).n
        network = new_network(keys[0], shape, actions, memory)
        first = jax.vmap(env.reset, (0, None))(jax.random.split(keys[1], num_envs), parameters)
        world = *first, jnp.ones(num_envs, bool), jnp.zeros((num_envs, memory))
        rollouts = jax.random.split(keys[2], total_steps // (num_envs * horizon))
        return jax.lax.scan(iteration, ((network, optimizer.init(network)), world), rollouts)[1]

    return train
