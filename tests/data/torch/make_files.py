"""Writes `files`, `refused` and `expected.json`. Needs PyTorch, Stable-Baselines3 and onnxscript.

The models have the layouts of CleanRL's scripts and of Stable-Baselines3's export guide, with
seeded weights. The expected values are PyTorch's.
"""

import argparse
import copy
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import stable_baselines3 as sb3
import torch
from safetensors.torch import save_file
from torch import nn
from torch.distributions import Categorical, Normal, TanhTransform

HERE = Path(__file__).parent
FILES, REFUSED = HERE / "files", HERE / "refused"
LOW, HIGH = torch.tensor([-1.0, -2.0]), torch.tensor([3.0, 0.5])
BOUNDS = "--action-low -1,-2 --action-high 3,0.5"
BOX = gym.spaces.Box(LOW.numpy(), HIGH.numpy())

torch.manual_seed(0)
OBSERVATIONS = torch.randn(6, 5) * torch.tensor([1, 1, 1, 1, 3, 20])[:, None]
ACTIONS = LOW + (HIGH - LOW) * (0.05 + 0.9 * torch.rand(6, 2))
CHOICES = torch.tensor([0, 1, 2, 2, 1, 0])
CASES = {}


class Net(nn.Module):
    """A module of these parts, which computes `function(self, observations)`."""

    def __init__(self, function=None, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, observations):
        return self.function(self, observations)


def mlp(outputs, activation=nn.Tanh, bias=True):
    layers = nn.Linear(5, 8), nn.Linear(8, 9, bias), nn.Linear(9, outputs)
    return nn.Sequential(layers[0], activation(), layers[1], activation(), layers[2])


def agent(algorithm, actions, **policy):
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Box(-9, 9, (5,)), actions
    buffer = {} if algorithm is sb3.PPO else {"buffer_size": 1}
    made = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8, 9]} | policy, **buffer).policy
    for parameter in made.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    return made.eval()


def categorical(logits, value=None):
    log_prob = Categorical(logits=logits.float()).log_prob(CHOICES)
    return {"greedy": logits.argmax(1), "scored": CHOICES, "log_prob": log_prob, "value": value}


def q_network(values):
    return {"greedy": values.argmax(1), "q_values": values}


def gaussian(mean, log_std, value=None):
    log_prob = Normal(mean, log_std.exp()).log_prob(ACTIONS).sum(1)
    return {"greedy": mean, "scored": ACTIONS, "log_prob": log_prob, "value": value}


def stretched(mean):
    return {"greedy": LOW + (HIGH - LOW) * (mean.tanh() + 1) / 2}


def squashed(mean, log_std):
    drawn = TanhTransform().inv(2 * (ACTIONS - LOW) / (HIGH - LOW) - 1)
    slope = (1 - drawn.tanh() ** 2 + 1e-6) * (HIGH - LOW) / 2
    log_prob = (Normal(mean, log_std.exp()).log_prob(drawn) - slope.log()).sum(1)
    return stretched(mean) | {"scored": ACTIONS, "log_prob": log_prob}


def record(name, flags, expected):
    values = {key: value.tolist() for key, value in expected.items() if value is not None}
    CASES[name] = {"flags": flags} | values


def save(name, saved, flags, expected, **settings):
    if name.endswith(".safetensors"):
        save_file(saved, FILES / name)
    else:
        torch.save(saved, FILES / name, **settings)
    record(name, flags, expected)


def write_onnx(path, module, dynamo, example=OBSERVATIONS[:1], **settings):
    torch.onnx.export(module.eval(), (example,), path, dynamo=dynamo, verbose=False, **settings)
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    # The exporter notes stack traces, which have this machine's paths.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
    path.write_bytes(model.SerializeToString())
    if (data := Path(f"{path}.data")).exists() and not data.stat().st_size:
        data.unlink()


def export(name, module, flags, expected, opset=17, **settings):
    """With each exporter."""
    write_onnx(FILES / f"{name}.onnx", module, False, opset_version=opset, **settings)
    write_onnx(FILES / f"{name}-dynamo.onnx", module, True, **settings)
    for file in (f"{name}.onnx", f"{name}-dynamo.onnx"):
        record(file, flags, expected)


def cleanrl_ppo():
    x, net = OBSERVATIONS, Net(critic=mlp(1), actor=mlp(3))
    flags = "--activation tanh --value-layers critic.0,critic.2,critic.4"
    expected = categorical(net.actor(x), net.critic(x)[:, 0])
    save("ppo.cleanrl_model", net.state_dict(), flags, expected)

    def sampled(net, x):
        policy = Categorical(logits=net.actor(x))
        return policy.sample(), net.critic(x)

    net.function = sampled
    write_onnx(FILES / "cleanrl-choice.onnx", net, False, opset_version=17)
    record("cleanrl-choice.onnx", "", expected)


def cleanrl_gaussian():
    def parameters(net, x):
        mean = net.actor_mean(x)
        return mean, net.actor_logstd.expand_as(mean), net.critic(x)

    def drawn(net, x):
        mean = net.actor_mean(x)
        return mean + net.actor_logstd.exp() * torch.randn_like(mean), net.critic(x)

    log_std = nn.Parameter(torch.tensor([[-0.4, 0.3]]))
    net = Net(parameters, critic=mlp(1), actor_mean=mlp(2), actor_logstd=log_std)
    mean, _, value = net(OBSERVATIONS)
    expected = gaussian(mean, log_std, value[:, 0])
    names = ["mean", "log_std", "value"]
    export("cleanrl-mean", net, "--log-std log_std", expected, output_names=names)
    net.function = drawn
    export("cleanrl-draw", net, "", expected)


def cleanrl_dqn():
    net = Net(network=mlp(3, nn.ReLU))
    flags = "--activation relu --epsilon 0.1"
    save("dqn.cleanrl_model", net.state_dict(), flags, q_network(net.network(OBSERVATIONS)))
    c51 = Net(network=mlp(3 * 4, nn.ReLU), atoms=torch.linspace(-1, 1, 4))
    saved = {"model_weights": c51.state_dict(), "args": {"n_atoms": 4}}
    torch.save(saved, REFUSED / "c51.cleanrl_model")


def cleanrl_off_policy():
    def hidden(net, x):
        return net.fc2(net.fc1(x).relu()).relu()

    def action(net, x):
        return net.fc_mu(hidden(net, x)).tanh() * net.action_scale + net.action_bias

    def actor(*lasts):
        layers = {"fc1": nn.Linear(5, 8), "fc2": nn.Linear(8, 8)}
        layers |= {last: nn.Linear(8, 2) for last in lasts}
        box = {"action_scale": (HIGH - LOW)[None] / 2, "action_bias": (HIGH + LOW)[None] / 2}
        return Net(action, **layers, **box)

    def critic():
        return Net(fc1=nn.Linear(7, 8), fc2=nn.Linear(8, 8), fc3=nn.Linear(8, 1)).state_dict()

    td3, sac = actor("fc_mu"), actor("fc_mean", "fc_logstd")
    expected = {"greedy": td3(OBSERVATIONS)}
    flags = "--activation relu --squash --layers 0.fc1,0.fc2,0.fc_mu"
    save("td3.cleanrl_model", (td3.state_dict(), critic(), critic()), flags, expected)
    export("cleanrl-td3", td3, "", expected)
    flags = "--activation relu --squash --deterministic --layers fc1,fc2,fc_mean"
    save("sac.pt", sac.state_dict(), flags, stretched(sac.fc_mean(hidden(sac, OBSERVATIONS))))


def other_state_dicts():
    net = nn.Sequential(*[x for _ in range(6) for x in (nn.Linear(5, 5), nn.LeakyReLU())])
    net.append(nn.Linear(5, 3, bias=False))
    for layer in net[::2]:
        layer.weight.mul_(3)
    optimizer = torch.optim.Adam(net[-1:].parameters())
    net[-1].weight.grad = torch.ones(3, 5)
    optimizer.step()
    checkpoint = {
        "model_state_dict": torch.compile(nn.DataParallel(net)).state_dict(),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(rate=0.1),
        "loss": torch.tensor(0.5),
    }
    save("checkpoint.pth", checkpoint, "--activation leaky_relu", categorical(net(OBSERVATIONS)))

    net = mlp(3, nn.ELU, bias=False)
    types = {"half.pt": torch.half, "double.pt": torch.double, "brain.safetensors": torch.bfloat16}
    for name, dtype in (types | {"brain.pt": torch.bfloat16}).items():
        rounded = copy.deepcopy(net).to(dtype)
        state = copy.deepcopy(rounded.state_dict())
        save(name, state, "--activation elu", categorical(rounded.float()(OBSERVATIONS)))

    # Every tensor is a view of one storage, and each weight is stored transposed.
    state, views = net.state_dict(), {}
    flat = torch.cat([tensor.t().flatten() for tensor in state.values()])
    for name, part in zip(state, flat.split([x.numel() for x in state.values()]), strict=True):
        views[name] = nn.Parameter(part.view(state[name].t().shape).t())
    expected = categorical(net(OBSERVATIONS))
    save("views.pt", views, "--activation elu", expected)
    save("old.pt", views, "--activation elu", expected, _use_new_zipfile_serialization=False)

    torch.save(net, REFUSED / "module.pt")
    torch.save(
        Net(fc=nn.Linear(2, 2)), REFUSED / "old-module.pt", _use_new_zipfile_serialization=False
    )
    (path := REFUSED / "old-module.pt").write_bytes(without_paths(path.read_bytes()))
    nn.utils.parametrizations.weight_norm(net[0]).parametrizations.weight.original0.mul_(2)
    save("weight-norm.pt", net.state_dict(), "--activation elu", categorical(net(OBSERVATIONS)))


def without_paths(content):
    """The old format stores each class's file. A name of the same length keeps the pickle whole."""
    for folder in (Path(torch.__file__).parent, HERE.absolute()):
        content = content.replace(bytes(folder), b"_" * len(bytes(folder)))
    return content


def activations():
    functions = [
        nn.ReLU6(), nn.LeakyReLU(0.1), nn.ELU(), nn.SELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(),
        nn.Mish(), nn.Softplus(), nn.Softsign(), nn.Sigmoid(),
    ]  # fmt: skip
    net = nn.Sequential(*[x for f in functions for x in (nn.Linear(5, 5), f)], nn.Linear(5, 3))
    for layer in net[::2]:
        nn.init.orthogonal_(layer.weight, 1.5)
    export("activations", net, "--categorical", categorical(net(OBSERVATIONS)))


def normalised():
    def forward(net, x):
        x = ((x.flatten(1) - net.mean) / torch.sqrt(net.var + 1e-8)).clamp(-5, 5)
        return torch.max(torch.min(net.body(x), HIGH / 4), LOW / 4)

    norm = nn.BatchNorm1d(8, eps=1e-2)
    for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        tensor.uniform_(0.2, 1.5)
    body = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), norm, nn.Dropout(), nn.Linear(8, 2))
    net = Net(forward, body=body, mean=torch.randn(5), var=torch.rand(5) + 0.1).eval()
    export("normalised", net, "", {"greedy": net(OBSERVATIONS)}, example=OBSERVATIONS[:3, :, None])


def whole_policy(policy):
    return Net(lambda net, x: net.policy(x, deterministic=True), policy=policy)


def sb3_ppo():
    x, policy = OBSERVATIONS, agent(sb3.PPO, gym.spaces.Discrete(3))
    logits = policy.get_distribution(x).distribution.logits
    export("ppo-discrete", whole_policy(policy), "", categorical(logits, policy(x)[1][:, 0]))

    policy = agent(sb3.PPO, BOX, activation_fn=nn.SiLU)
    mean, value, _ = policy(x, deterministic=True)
    expected = gaussian(mean, policy.log_std, value[:, 0])
    export("ppo-box", whole_policy(policy), "", expected, input_names=["input"])
    any_batch = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}}
    export("ppo-batches", whole_policy(policy), "", expected, example=x[:2], **any_batch)
    flags = "--layers policy_net.0,policy_net.2,action_net --log-std log_std --activation silu "
    flags += "--value-layers value_net.0,value_net.2,value_net"
    save("policy.pth", policy.state_dict(), flags, expected)
    policy.save(FILES / "ppo-policy.pt")
    record("ppo-policy.pt", "", expected | {"greedy": mean.clamp(LOW, HIGH)})

    def older_guide(net, x):
        for_action, for_value = net.extractor(x)
        return net.action_net(for_action), net.value_net(for_value)

    parts = {"action_net": policy.action_net, "value_net": policy.value_net}
    wrapper = Net(older_guide, extractor=policy.mlp_extractor, **parts)
    expected = {"greedy": mean, "value": value[:, 0]}
    export("ppo-parts", wrapper, "--deterministic", expected, opset=9, example=x[0])


def sb3_off_policy():
    x, policy = OBSERVATIONS, agent(sb3.SAC, BOX)
    mean, log_std, _ = policy.actor.get_action_dist_params(x)
    export("sac", whole_policy(policy.actor), BOUNDS, stretched(mean))
    record("sac.onnx", BOUNDS, squashed(mean, log_std))  # Only this exporter keeps the deviation.
    drawing = Net(lambda net, x: net.actor(x, deterministic=False), actor=policy.actor)
    export("sac-draw", drawing, BOUNDS, squashed(mean, log_std))
    flags = "--layers actor.latent_pi.0,actor.latent_pi.2,actor.mu --log-std actor.log_std "
    flags += f"--squash --log-std-range -20,2 --activation relu {BOUNDS}"
    save("sac-policy.safetensors", policy.state_dict(), flags, squashed(mean, log_std))

    policy = agent(sb3.DQN, gym.spaces.Discrete(3))
    export("q-net", policy.q_net, "--epsilon 0.1", q_network(policy.q_net(x)))
    export("q-choice", whole_policy(policy), "--epsilon 0.1", q_network(policy.q_net(x)))


def refused_graphs():
    parts = whole_policy(agent(sb3.PPO, gym.spaces.MultiDiscrete([2, 3])))
    graphs = {
        "layer-norm": nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 3)),
        "hardswish": nn.Sequential(nn.Linear(5, 4), nn.Hardswish(), nn.Linear(4, 3)),
        "elu": nn.Sequential(nn.Linear(5, 4), nn.ELU(0.5), nn.Linear(4, 3)),
        "skip": Net(lambda n, x: n.b(x + n.a(x).relu()), a=nn.Linear(5, 5), b=nn.Linear(5, 3)),
        "batch-softmax": nn.Sequential(nn.Linear(5, 3), nn.Softmax(0)),
        "multi-discrete": parts,
    }
    for name, module in graphs.items():
        write_onnx(REFUSED / f"{name}.onnx", module, False, opset_version=17)


def main():
    for folder in (FILES, REFUSED):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    for write in (
        cleanrl_ppo, cleanrl_gaussian, cleanrl_dqn, cleanrl_off_policy, other_state_dicts,
        activations, normalised, sb3_ppo, sb3_off_policy, refused_graphs,
    ):  # fmt: skip
        torch.manual_seed(1)
        with torch.no_grad():
            write()
    versions = {module.__name__: module.__version__ for module in (torch, sb3, onnx, np)}
    about = {"producer": versions, "observations": OBSERVATIONS.tolist(), "files": CASES}
    (HERE / "expected.json").write_text(json.dumps(about) + "\n")


if __name__ == "__main__":
    main()
