"""A CNN, an encoder, a decoding LLM and a trainer, with seeded random weights.

They use only `torch.nn`, which loads faster than a model library and changes less. They avoid every
operation whose result depends on timing, so equal inputs give equal bits. On a CPU they are tiny,
and serve only to try this file.
"""

from __future__ import annotations

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from workload import TOKENS_IN_AN_ANSWER, Model

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
HALF = torch.float16 if ON_GPU else torch.float32
# Widths are divided by this.
SHRINK = 1 if ON_GPU else 16
IMAGE = 224 if ON_GPU else 32
CLASSES = 1000


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x), inplace=True)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels = 64 // SHRINK
        layers = [convolution(3, channels, 7, 2), nn.ReLU(inplace=True), nn.AvgPool2d(2)]
        for stage, blocks in enumerate([3, 4, 6, 3]):
            width = (64 << stage) // SHRINK
            for block in range(blocks):
                layers.append(Bottleneck(channels, width, 2 if stage > 0 and block == 0 else 1))
                channels = 4 * width
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(channels, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).mean((2, 3)))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, batch: int, context: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.gate_and_up = nn.Linear(width, 8 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        # As a prompt would have left them.
        self.register_buffer("keys", torch.randn(batch, heads, context, width // heads))
        self.register_buffer("values", torch.randn(batch, heads, context, width // heads))

    def forward(self, x: Tensor, position: Tensor, visible: Tensor) -> Tensor:
        projected = self.query_key_value(self.norms[0](x))
        query, key, value = projected.view(len(x), 3, self.heads, 1, -1).unbind(1)
        self.keys.index_copy_(2, position, key)
        self.values.index_copy_(2, position, value)
        scores = query @ self.keys.transpose(2, 3) / math.sqrt(query.shape[-1])
        attended = scores.masked_fill(~visible, -math.inf).softmax(-1) @ self.values
        x = x + self.output(attended.flatten(1))
        gate, up = self.gate_and_up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class TorchModel:
    steps_in_a_request = 1
    device = torch.cuda.get_device_name() if ON_GPU else "cpu"
    output: Tensor

    def reset(self) -> None:
        pass

    def result(self) -> float:
        value = float(self.output.item())
        if not math.isfinite(value):
            # It would compare equal, or unequal, whatever the GPU had done.
            raise ArithmeticError(f"the model's output is {value}")
        return value


class Server(TorchModel):
    def __init__(self, network: nn.Module, request: Tensor) -> None:
        self._network = network.to(HALF).eval()
        self._request = request.to(HALF)

    @torch.no_grad()
    def issue(self) -> None:
        self.output = self._network(self._request).float().abs().mean()


class Decoder(TorchModel):
    """About a billion parameters. On a GPU each token is one graph, as in a serving engine."""

    steps_in_a_request = TOKENS_IN_AN_ANSWER
    BATCH = 8
    PROMPT = 448

    def __init__(self) -> None:
        width = 2048 // SHRINK
        vocabulary = 32000 // SHRINK
        context = self.PROMPT + TOKENS_IN_AN_ANSWER
        layers = 16 if ON_GPU else 2
        self._embedding = nn.Embedding(vocabulary, width).to(HALF)
        self._layers = [DecoderLayer(width, 16, self.BATCH, context).to(HALF) for _ in range(layers)]
        self._head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)).to(HALF)
        self._places = torch.arange(context)
        self._tokens = torch.arange(self.BATCH)
        self._produced = torch.zeros(1, dtype=torch.long)
        self.output = torch.zeros(())
        self._graph = self._capture() if ON_GPU else None

    def _capture(self) -> torch.cuda.CUDAGraph:
        # Libraries set themselves up on first use, which a capture does not allow.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._decode()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._decode()
        return graph

    @torch.no_grad()
    def _decode(self) -> None:
        position = self.PROMPT + self._produced % TOKENS_IN_AN_ANSWER
        visible = self._places <= position
        x = self._embedding(self._tokens)
        for layer in self._layers:
            x = layer(x, position, visible)
        logits = self._head(x)
        self._tokens.copy_(logits.argmax(-1))
        self._produced += 1
        self.output.copy_(logits.float().square().mean())

    def reset(self) -> None:
        self._tokens.copy_(self._places[: self.BATCH])
        self._produced.zero_()

    def issue(self) -> None:
        if self._graph is None:
            self._decode()
        else:
            self._graph.replay()


class Trainer(TorchModel):
    def __init__(self) -> None:
        self._network = ResNet50().to(memory_format=torch.channels_last)
        self._initial = copy.deepcopy(self._network.state_dict())
        self._optimiser = torch.optim.SGD(self._network.parameters(), lr=0.001)
        self._images = images(self._batch())
        self._targets = torch.randn(len(self._images), CLASSES)

    @staticmethod
    def _batch() -> int:
        """As large as leaves room for every mode's trainer at once, since a small one idles the GPU."""
        if not ON_GPU:
            return 4
        gibibytes = torch.cuda.get_device_properties(0).total_memory >> 30
        return 128 if gibibytes >= 70 else 48 if gibibytes >= 38 else 8

    def reset(self) -> None:
        self._network.load_state_dict(self._initial)

    def issue(self) -> None:
        self._optimiser.zero_grad()
        with torch.autocast(DEVICE.type, enabled=ON_GPU):
            loss = (self._network(self._images).float() - self._targets).square().mean()
        loss.backward()
        self._optimiser.step()
        self.output = loss.detach()


def images(batch: int) -> Tensor:
    return torch.randn(batch, 3, IMAGE, IMAGE).contiguous(memory_format=torch.channels_last)


def build(name: str) -> Model:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    # Weights are made on the GPU, since a CPU takes seconds to draw a billion numbers.
    with DEVICE:
        if name == "cnn":
            return Server(ResNet50().to(memory_format=torch.channels_last), images(32 // SHRINK))
        if name == "encoder":
            width = 768 // SHRINK
            layer = nn.TransformerEncoderLayer(width, 12, 4 * width, activation="gelu", batch_first=True)
            return Server(nn.TransformerEncoder(layer, 12), torch.randn(16 // SHRINK, 256 // SHRINK, width))
        return Decoder() if name == "llm" else Trainer()
