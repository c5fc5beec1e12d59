"""The classic benchmark networks, with random weights."""

import paddle
from paddle import nn
from paddle.static import InputSpec
from paddle.vision import models
from reference import FOLDER, RANDOM, floats, save_answers

WORDS, WIDTH = 1000, 128
PADDLECLAS = """
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 10}
  - CropImage: {size: 8}
  - NormalizeImage: {scale: 1./255., mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25], order: ""}
  - ToCHWImage: null
PostProcess:
  Topk: {topk: 1, label_list: [warm, cold]}
"""


class StackedLstm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=3)
        self.classify = nn.Linear(WIDTH, 2)

    def forward(self, words):
        states, _ = self.lstm(self.embed(words))
        return self.classify(states.max(axis=1))


class Seq2Seq(nn.Layer):
    """An LSTM decoder that starts from the encoder's state and attends to its outputs."""

    def __init__(self):
        super().__init__()
        self.embed_source, self.embed_target = nn.Embedding(WORDS, WIDTH), nn.Embedding(WORDS, WIDTH)
        self.encoder, self.decoder = nn.LSTM(WIDTH, WIDTH), nn.LSTM(WIDTH, WIDTH)
        self.project = nn.Linear(2 * WIDTH, WORDS)

    def forward(self, source, target):
        memory, state = self.encoder(self.embed_source(source))
        decoded, _ = self.decoder(self.embed_target(target), state)
        attention = nn.functional.softmax(paddle.matmul(decoded, memory, transpose_y=True))
        return self.project(paddle.concat([decoded, paddle.matmul(attention, memory)], axis=-1))


def keep_signal(network):
    """With Paddle's own initial weights, a deep network gives every input the same answer, and any mistake passes."""
    for layer in network.sublayers():
        if isinstance(layer, nn.Conv2D | nn.Linear):
            nn.initializer.KaimingUniform()(layer.weight)
        elif isinstance(layer, nn.Embedding):
            nn.initializer.Normal()(layer.weight)


def save(name, network, **inputs):
    keep_signal(network)
    network.eval()
    with paddle.no_grad():
        outputs = network(*map(paddle.to_tensor, inputs.values()))
    save_answers(name, inputs, [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])])
    specs = [
        InputSpec([None, *array.shape[1:]] if array.ndim == 4 else [None, None], str(array.dtype), input_name)
        for input_name, array in inputs.items()
    ]
    paddle.jit.save(network, str(FOLDER / name / "inference"), specs)


def pictures():
    return floats(2, 3, 224, 224) + floats(2, 3, 1, 1)


paddle.seed(0)
save("mnist", models.LeNet(), x=floats(3, 1, 28, 28))
save("stacked-lstm", StackedLstm(), words=RANDOM.integers(0, WORDS, (3, 11)))
save("seq2seq", Seq2Seq(), source=RANDOM.integers(0, WORDS, (3, 11)), target=RANDOM.integers(0, WORDS, (3, 7)))
save("alexnet", models.alexnet(), x=pictures())
save("googlenet", models.googlenet(), x=pictures())
save("resnet50", models.resnet50(), x=pictures())
save("vgg16", models.vgg16(), x=pictures())

# Its first input is what PADDLECLAS makes of a picture whose every pixel is (255, 0, 51).
colours = floats(2, 3, 8, 8)
colours[0] = [[[2]], [[-2]], [[-1.2]]]
save("colours", nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), x=colours)
(FOLDER / "colours" / "inference.yml").write_text(PADDLECLAS)
