"""Real training, for the audits of models: DP-SGD in Opacus, and fine-tuning a language model."""

import torch
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier


def dp_sgd(epsilon, fault=None, hidden=0, steps=20, rate=4.0):
    """A full-batch trainer that claims (epsilon, 1e-5). `fault` is "noise" or "clipping"."""
    noise = get_noise_multiplier(
        target_epsilon=epsilon, target_delta=1e-5, sample_rate=1, steps=steps
    )

    def train(x, y):
        x, y, classes = torch.as_tensor(x).float(), torch.as_tensor(y), int(y.max()) + 1
        with torch.random.fork_rng():
            torch.manual_seed(0)  # the start is public; the noise is not
            layers = [torch.nn.Linear(x.shape[1], hidden), torch.nn.ReLU()] if hidden else []
            model = torch.nn.Sequential(*layers, torch.nn.Linear(hidden or x.shape[1], classes))
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), len(x))
        bound = 1e3 if fault == "clipping" else 1.0  # the noise stays sized for a bound of one
        model, optimizer, _ = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), rate),
            data_loader=loader,
            noise_multiplier=noise / bound / (100 if fault == "noise" else 1),
            max_grad_norm=bound,
            poisson_sampling=False,
        )
        optimizer.expected_batch_size = 1000  # the true size would be private
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return model

    return train


def mini_batch(epsilon=1.0, fault=None, epochs=10, batch=64, rate=0.1):
    """A 64-unit network with Poisson sampling. `fault` is "noise", or "none of it": no DP."""

    def train(x, y):
        x, y = torch.as_tensor(x).float(), torch.as_tensor(y)
        layers = (
            torch.nn.Linear(x.shape[1], 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, int(y.max()) + 1),
        )
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.SGD(model.parameters(), rate)
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch, True)
        if fault != "none of it":
            noise = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=1e-5,
                sample_rate=1 / len(loader),
                epochs=epochs,
            )
            model, optimizer, loader = PrivacyEngine().make_private(
                module=model,
                optimizer=optimizer,
                data_loader=loader,
                noise_multiplier=0 if fault == "noise" else noise,
                max_grad_norm=1.0,
            )
        for _ in range(epochs):
            for inputs, labels in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
        return model

    return train


def fine_tune(model, tokenizer, texts, epochs, rate, batch=16):
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    model.train()
    for _ in range(epochs):
        for part in torch.randperm(len(texts)).split(batch):
            encoded = tokenizer([texts[at] for at in part], add_special_tokens=False)["input_ids"]
            rows = [torch.tensor([tokenizer.bos_token_id, *row]) for row in encoded]
            labels = torch.nn.utils.rnn.pad_sequence(rows, True, -100)
            model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return model
