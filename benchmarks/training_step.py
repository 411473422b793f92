"""Compare a training step of the `fast` recipe with a conventional step on the same network.

The baseline is float32 PyTorch with Adam, a torchvision data loader and one cross-entropy loss. Each variant runs in
a separate process, because resight's variant reconfigures malloc, as the command line does. The variants alternate,
because the speed of a shared machine drifts.
"""

import argparse
import multiprocessing
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import torch
from measure import print_metrics
from PIL import Image
from torchvision import transforms

from resight import read_crops
from resight.backends.cpu.malloc import configure_malloc
from resight.backends.device import Device, select_device
from resight.backends.distributed import DistributedContext
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.data.images import decode_images
from resight.models.encoder import Encoder
from resight.training.methods.base import Batch, MethodInputs
from resight.training.methods.mgh import MGHMethod
from resight.training.runner import EncoderRunner
from resight.training.sampler import sample_batches
from resight.training.trainer import Trainer

RECIPE = Recipe()
BATCH_SIZE = RECIPE.batches.identities_per_batch * RECIPE.batches.instances_per_identity
IMAGE_SIZE = (RECIPE.network.height, RECIPE.network.width)
ROUND_COUNT = 10  # after one warmup round
STEPS_PER_ROUND = 20
# The number of frozen stages of each baseline. None selects resight's step.
VARIANTS = {"resight": None, "baseline": 0, "baseline, frozen stem": RECIPE.optimizer.frozen_stages}


class ImageFileDataset(torch.utils.data.Dataset):
    """Decodes and augments an image file on each access."""

    def __init__(self, crops: Crops) -> None:
        self.crops = crops
        self.transform = transforms.Compose(
            [
                transforms.Resize(IMAGE_SIZE, transforms.InterpolationMode.BICUBIC),
                transforms.RandomHorizontalFlip(),
                transforms.RandomCrop(IMAGE_SIZE, padding=RECIPE.augment.shift),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
                transforms.RandomErasing(RECIPE.augment.erase),
            ]
        )

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, index: int) -> tuple:
        image = Image.open(self.crops.get_image_path(index)).convert("RGB")
        return self.transform(image), self.crops.identities[index]


def create_baseline_step(crops: Crops, device: Device, frozen_stages: int) -> Callable:
    """Return a function that runs one conventional training step."""
    encoder = Encoder(RECIPE.network).to(device.name, memory_format=torch.contiguous_format).train()
    encoder.backbone.freeze(frozen_stages)
    classifier = torch.nn.Linear(encoder.embedding_dim, int(crops.identities.max()) + 1, device=device.name)
    optimizer = torch.optim.Adam([*encoder.parameters(), *classifier.parameters()], 3.5e-4)
    batches = iter(torch.utils.data.DataLoader(ImageFileDataset(crops), BATCH_SIZE, shuffle=True))

    def train_step() -> float:
        images, identities = (tensor.to(device.name) for tensor in next(batches))
        loss = torch.nn.functional.cross_entropy(classifier(encoder(images).embeddings), identities)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return train_step


def create_resight_step(crops: Crops, device: Device) -> Callable:
    """Return a function that runs one label-free training step."""
    configure_malloc()
    distributed = DistributedContext(device)
    runner = EncoderRunner(Encoder(RECIPE.network), decode_images(crops, *IMAGE_SIZE), RECIPE, distributed)
    runner.calibrate_batchnorm()
    embeddings = runner.embed_all()
    inputs = MethodInputs(
        crops=crops,
        recipe=RECIPE,
        encoder=runner.encoder,
        initial_embeddings=embeddings,
        parent_head={},
        distributed=distributed,
    )
    method = MGHMethod(inputs)
    plan = method.prepare_epoch(embeddings, 0)
    trainer = Trainer(runner, method, {}, crops.cameras, scheduler=None)
    rng = np.random.default_rng(0)
    batches = sample_batches(plan.labels, crops.cameras, RECIPE.batches, rng)
    runner.encoder.train()
    return lambda: trainer.train_step(plan, Batch(next(batches), rng), 1.0)


def run_worker(data: str, device: Device, frozen_stages: int | None, connection: Connection) -> None:
    """Reply to each request with the duration of one round in seconds, until the request is False."""
    crops = read_crops(data)
    crops = crops.take(crops.get_split_indices("train"))
    if frozen_stages is None:
        train_step = create_resight_step(crops, device)
    else:
        train_step = create_baseline_step(crops, device, frozen_stages)
    while connection.recv():
        seconds = timeit.timeit(train_step, "gc.enable()", number=STEPS_PER_ROUND)
        if not device.is_cpu:  # steps are queued asynchronously
            seconds += timeit.timeit(torch.accelerator.synchronize, number=1)
        connection.send(seconds)


def measure_round(connection: Connection) -> float:
    """Return the seconds that a worker takes for one round."""
    connection.send(True)
    return connection.recv()


def main() -> None:
    """Print each variant's throughput, and each baseline's duration relative to resight's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    device = select_device(options.device)
    context = multiprocessing.get_context("spawn")
    connections = []
    for frozen_stages in VARIANTS.values():
        connection, worker_connection = context.Pipe()
        arguments = (options.data, device, frozen_stages, worker_connection)
        context.Process(target=run_worker, args=arguments, daemon=True).start()
        connections.append(connection)
    seconds = np.array([list(map(measure_round, connections)) for _ in range(1 + ROUND_COUNT)])[1:]
    for connection in connections:
        connection.send(False)
    resight_seconds = seconds[:, 0]
    for name, variant_seconds in zip(VARIANTS, seconds.T, strict=True):
        metrics = {"images_per_s": BATCH_SIZE * STEPS_PER_ROUND / variant_seconds.mean()}
        if VARIANTS[name] is not None:
            ratios = variant_seconds / resight_seconds
            metrics["ratio"] = variant_seconds.sum() / resight_seconds.sum()
            metrics["worst_round"] = ratios.min()
            metrics["best_round"] = ratios.max()
        print_metrics(name, metrics)


if __name__ == "__main__":
    main()
