"""An encoder-decoder of PyTorch's own layers learns to reverse padded rows, by epochs, time first."""

import random

import torch
from torch import nn
from torch.utils.data import DataLoader

PAD, BOS, EOS, VOCAB = 0, 1, 2, 20


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCAB, 16), nn.Parameter(torch.randn(16, 1, 16))
        self.body, self.head = nn.Transformer(16, 2, 1, 1, 32), nn.Linear(16, VOCAB)

    def forward(self, source, target):
        future = nn.Transformer.generate_square_subsequent_mask(len(target))
        source, target = (self.tokens(ids) + self.positions[: len(ids)] for ids in (source, target))
        return self.head(self.body(source, target, tgt_mask=future))


def collate(rows):
    source = nn.utils.rnn.pad_sequence([torch.tensor([*row, EOS]) for row in rows])
    target = nn.utils.rnn.pad_sequence([torch.tensor([BOS, *row[::-1], EOS]) for row in rows])
    return source, target


def loss_of(model, criterion, source, target):
    given, wanted = target[:-1], target[1:]
    logits = model(source, given)
    return criterion(logits.reshape(-1, VOCAB), wanted.reshape(-1))


def validate(model, criterion, loader):
    model.eval()
    with torch.no_grad():
        return sum(loss_of(model, criterion, *batch).item() for batch in loader)


def main():
    random.seed(0)
    torch.manual_seed(0)
    rows = [[random.randrange(3, VOCAB) for _ in range(random.randint(2, 12))] for _ in range(40)]
    training = DataLoader(rows[:32], 8, shuffle=True, collate_fn=collate, num_workers=2)
    held_out = DataLoader(rows[32:], 8, collate_fn=collate)
    model = Reverser()
    criterion = nn.CrossEntropyLoss(ignore_index=PAD)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for epoch in range(10_000):
        model.train()
        for source, target in training:
            loss = loss_of(model, criterion, source, target)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
        print(epoch, validate(model, criterion, held_out))


if __name__ == "__main__":
    main()
