import torch
from reference import FOLDER, RANDOM, floats, save_answers
from torch import nn
from torch.export import Dim


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.classify = nn.Embedding(30, 8), nn.Linear(8, 3)

    def forward(self, words, mask):
        weights = mask.unsqueeze(-1).float()
        return self.classify((self.embed(words) * weights).sum(1) / weights.sum(1).clamp(min=1))


def save(name, model, dynamic_shapes, **inputs):
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    program = torch.export.export(model, tensors, dynamic_shapes=dynamic_shapes)
    torch.export.save(program, FOLDER / f"{name}.pt2")
    save_answers(name, inputs, [model(*tensors).detach().numpy()])


torch.manual_seed(0)
axes = {0: Dim("batch"), 1: Dim("length", max=30)}
words = RANDOM.integers(0, 30, (3, 9))
save("pooled", Pooled().eval(), (axes, axes), words=words, mask=(words > 3).astype("int64"))
convolution = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
save("fixed-batch", convolution.eval(), None, input=floats(1, 1, 8, 8))
save("training", nn.Sequential(nn.Linear(4, 64), nn.Dropout()).train(), None, input=floats(2, 4))
