"""Train ABG in a loop of your own, with a moving average of the weights, then save and load it."""

import tempfile

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import abg_fast

torch.manual_seed(0)
labels, centres = torch.arange(120) % 4, torch.randn(4, 1, 32)
source = centres[labels] + torch.randn(120, 5, 32)  # (videos, frames, width)
target = centres[labels] + torch.randn(120, 5, 32) + 4

model = abg_fast.ABG(in_features=32, num_classes=4, width=16)
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
optimizer = torch.optim.SGD(model.parameters(), 0.04, momentum=0.9, nesterov=True)
for _ in range(60):
    i, j = torch.randperm(120)[:16], torch.randperm(120)[:16]
    loss = model.loss(model(source[i], target[j]), labels[i])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.update_parameters(model)

average.module.set_context(source[i], target[j])  # last, and on the copy that will predict
with tempfile.TemporaryDirectory() as run:
    average.module.save(run)
    predicted = abg_fast.load(run).predict(target).argmax(1)
print(f"target accuracy: {100 * (predicted == labels).float().mean():.0f}%")
