"""Real architectures for the planner's races. Those built here have seeded, untrained weights."""

import itertools

import torch
import transformers as hub
from torch import nn


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList(self.block(a, b) for a, b in [(3, widths[0]), *pairs])
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairs[::-1])
        self.merge = nn.ModuleList(self.block(b, a) for a, b in pairs[::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(before: int, after: int) -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
            *(nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


class CachedDecoder(nn.Module):
    """One step of a Llama, which takes its keys and values and returns them one token longer."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.model = hub.LlamaForCausalLM(
            hub.LlamaConfig(
                vocab_size=8192,
                hidden_size=576,
                intermediate_size=1536,
                num_hidden_layers=layers,
                num_attention_heads=9,
                num_key_value_heads=3,
            )
        )

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = hub.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(token, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def on_image(model: nn.Module) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return FirstOutput(model), (torch.randn(1, 3, 224, 224),)


def on_text(model: nn.Module) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return FirstOutput(model), (torch.randint(1000, 30000, (1, 64)),)


def whisper_encoder() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return FirstOutput(hub.WhisperModel(hub.WhisperConfig()).encoder), (torch.randn(1, 80, 3000),)


SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "image_size": 224}

# Each returns a module and its inputs.
BUILT = {
    "resnet-50": lambda: on_image(hub.ResNetModel(hub.ResNetConfig())),
    "mobilenet-v2": lambda: on_image(hub.MobileNetV2Model(hub.MobileNetV2Config(tf_padding=False))),
    "convnext-tiny": lambda: on_image(hub.ConvNextModel(hub.ConvNextConfig())),
    "u-net": lambda: (UNet(), (torch.randn(1, 3, 256, 256),)),
    "vit-small": lambda: on_image(hub.ViTModel(hub.ViTConfig(**SMALL))),
    "whisper-encoder": whisper_encoder,
    "llama-with-cache": lambda: (
        CachedDecoder(6),
        (torch.tensor([[7]]), *(torch.randn(1, 3, 512, 64) for _ in range(12))),
    ),
    "gpt-2": lambda: on_text(hub.GPT2Model(hub.GPT2Config(use_cache=False))),
    "bert-small": lambda: on_text(hub.BertModel(hub.BertConfig(num_hidden_layers=6, **SMALL))),
    "efficientnet-b0": lambda: on_image(hub.EfficientNetModel(hub.EfficientNetConfig(**B0))),
}
# ONNX files on the Hugging Face hub, run on 8 sentences of 128 tokens.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}


def exported(name: str) -> torch.export.ExportedProgram:
    torch.manual_seed(0)
    module, inputs = BUILT[name]()
    with torch.no_grad():
        # Untrained batch norms would let a deep network's activations fade to zero.
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
                nn.init.ones_(layer.weight)
        module.train()(*inputs)
        return torch.export.export(module.eval(), inputs)
