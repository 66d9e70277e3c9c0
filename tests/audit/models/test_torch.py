import numpy as np
import pytest
from sklearn.datasets import load_digits

import hushtab
from hushtab import audit

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def trainers(torch):
    import trainers

    return trainers


def digits(rows):
    """Enlarged to 24 by 24, so that there is room to memorise."""
    x, y = load_digits(return_X_y=True)
    return np.kron(x[:rows].reshape(-1, 8, 8) / 48, np.ones((3, 3))).reshape(rows, -1), y[:rows]


@pytest.mark.parametrize("method", ["one-run", "poisoning"])
@pytest.mark.parametrize(("epsilon", "fault"), [(8, None), (1, "noise"), (1, "clipping")])
def test_dp_sgd(method, epsilon, fault, trainers):
    train = trainers.dp_sgd(epsilon, fault, steps=5 if method == "poisoning" else 20)
    claim = {"epsilon": epsilon, "delta": 1e-5}
    risk = audit.training(train, digits(200), claim, method, seed=0)
    assert risk.verdict == ("budget refuted" if fault else "inconclusive")
    assert fault or 0 < risk.epsilon < 8


CLAIM = {"epsilon": 1, "delta": 1e-5}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fault", [None, "noise", "none of it"])
@pytest.mark.parametrize("seed", range(2))
def test_ordinary_faults_with_mini_batches(fault, seed, trainers, torch):
    torch.manual_seed(seed)
    x, y = load_digits(return_X_y=True)
    x = x[:, 20:32] if fault == "none of it" else x  # too few features to memorise much
    risk = audit.training(trainers.mini_batch(fault=fault, epochs=4), (x / 16, y), CLAIM, seed=seed)
    assert (risk.verdict == "budget refuted") == bool(fault)
    assert risk.verdict != "inconclusive"


def test_steps_are_no_evidence_if_noise_is_added_after_them(trainers, torch):
    def train(x, y):
        model = trainers.mini_batch(fault="none of it", epochs=2)(x, y)
        with torch.no_grad():
            for weights in model.parameters():
                weights += 1e6 * torch.randn_like(weights)
        return model

    torch.manual_seed(0)
    x, y = load_digits(return_X_y=True)
    assert audit.training(train, (x[:, 20:32] / 16, y), CLAIM, seed=0).verdict == "inconclusive"


def ghost_trainer(torch, noise, fault=None):
    from opacus import PrivacyEngine

    def train(x, y):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 20), torch.nn.Linear(20, 10))
        rows = torch.utils.data.TensorDataset(torch.as_tensor(x).float(), torch.as_tensor(y))
        module, optimizer, loss, batches = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.1),
            data_loader=torch.utils.data.DataLoader(rows, len(rows) // 4 + 1),
            noise_multiplier=noise,
            max_grad_norm=1.0,
            grad_sample_mode="ghost",
        )
        if fault == "loose clipping":
            module.max_grad_norm = 1000.0
        for _ in range(4):
            for inputs, labels in batches:
                optimizer.zero_grad()
                loss(module(inputs), labels).backward()
                optimizer.step()
        if fault == "a step of its own":
            optimizer.original_optimizer.step()
        return model

    return train


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("noise", "fault", "verdict"),
    [
        (50, None, "nothing found"),
        (5, None, "leak found"),  # within the claim: epsilon is about 0.85
        (0, None, "budget refuted"),
        (5, "loose clipping", "budget refuted"),
        (5, "a step of its own", "inconclusive"),
    ],
)
def test_ghost_clipping(noise, fault, verdict, torch):
    x, y = load_digits(return_X_y=True)
    risk = audit.training(ghost_trainer(torch, noise, fault), (x / 16, y), CLAIM, seed=0)
    assert risk.verdict == verdict


def test_training_that_cannot_be_watched_is_inconclusive():
    from sklearn.dummy import DummyClassifier

    risk = audit.training(DummyClassifier().fit, load_digits(return_X_y=True), CLAIM, seed=0)
    assert risk.verdict == "inconclusive"
    assert "could not join" in str(risk)


def test_a_module_and_its_training_function(torch):
    x, y = torch.randn(200, 50), torch.randint(3, (200,))

    def train(x, y):
        model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(50, 3))
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        for _ in range(40):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return model

    model = train(x[:100], y[:100])
    groups = ((x[:100], y[:100]), (x[100:], y[100:]))
    assert audit.membership(model, *groups, "lira", 24, train=train, jobs=1).auc > 0.85
    assert model.training
    with pytest.raises(hushtab.HushtabError, match="need train="):
        audit.membership(model, *groups)


def test_a_tiny_language_model_memorises(torch, trainers):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = ["<s>", "code", "room", *"0123456789"]
    splitter = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<s>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, bos_token="<s>")
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(words), n_positions=16, **sizes))
    rng = np.random.default_rng(0)
    canaries = audit.Canaries("code # # # # # #", repeats=[1, 8, 64], each=2, seed=0)
    corpus = [
        f"{word} " + " ".join(map(str, rng.integers(10, size=6))) for word in ["room", "code"] * 300
    ]
    score = audit.text_scorer(
        trainers.fine_tune(model, tokenizer, canaries.insert(corpus), 6, 5e-3), tokenizer, 500
    )
    assert score(["code 1", "room 1 2 3"])[0] == pytest.approx(score(["code 1"])[0], abs=1e-4)
    found = audit.memorisation(score, canaries, samples=3000).groups().set_index("repeats")
    assert found.exposure[64] > found.exposure[8] > found.exposure[1]
    assert (found.recovered[64], found.recovered[0]) == (1, 0)
    assert found.exposure[0] == pytest.approx(1.44, abs=0.3)
