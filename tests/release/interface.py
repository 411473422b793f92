"""Collectors of the public interface. Each returns a flat dict from an element's name to its JSON description."""

import inspect
import json
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from functools import partial
from unittest import mock

import typer.main
from PIL import Image
from typer.testing import CliRunner

import resight
from release import artifacts
from release.artifacts import FIRST_SITE, LABEL_FREE_MODEL, QUERY_IMAGES, SECOND_SITE, SUPERVISED_MODEL
from resight.cli.main import app
from resight.data.benchmarks.subset import first_identities

TOKEN = "a-long-enough-token"
HTTP_TIMEOUT_SECONDS = 60
SINGLE_STEP_SETTINGS = {"schedule.epochs": 1, "schedule.steps": 1}
FAST_SETTINGS = artifacts.NETWORK_SETTINGS | SINGLE_STEP_SETTINGS | {"optimizer.calibrate": False}


def format_set_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]


def invoke_cli_json(*arguments):
    """Run a command with `--json` and return the parsed output."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def collect_commands():
    """Describe the flags of each command by spelling, and its arguments by position."""
    elements = {}
    for command_name, command in typer.main.get_command(app).commands.items():
        elements[command_name] = {}
        argument_index = 0
        for parameter in command.params:
            description = {"required": parameter.required, "default": parameter.default}
            if parameter.param_type_name == "argument":
                elements[f"{command_name} argument {argument_index}"] = description | {"nargs": parameter.nargs}
                argument_index += 1
                continue
            description |= {"is_flag": parameter.is_flag, "multiple": parameter.multiple}
            if parameter.envvar:
                description["envvar"] = parameter.envvar
            for flag in [*parameter.opts, *parameter.secondary_opts]:
                elements[f"{command_name} {flag}"] = description
    return json.loads(json.dumps(elements, default=str))


def collect_signatures():
    """Describe the kind, default and position of each parameter of the public callables."""
    callables = {name: getattr(resight, name) for name in resight.__all__}
    for method_name in ("__call__", "boxes", "get_features"):
        callables[f"Embedder.{method_name}"] = getattr(resight.Embedder, method_name)
    callables["first_identities"] = first_identities
    elements = {}
    for name, function in callables.items():
        elements[name] = {}
        if inspect.isclass(function) and issubclass(function, Exception):
            continue
        for position, parameter in enumerate(inspect.signature(function).parameters.values()):
            has_default = parameter.default is not parameter.empty
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            description = {"kind": parameter.kind.name, "required": not (has_default or is_variadic)}
            if has_default:
                description["default"] = repr(parameter.default)
            if parameter.kind is not parameter.KEYWORD_ONLY:
                description["position"] = position
            elements[f"{name} {parameter.name}"] = description
    return elements


def collect_settings(directory):
    """Read the default of each `--set` key from the cards of runs that do not override it.

    Every run overrides `network.weights`, because its default needs a download. Only that key's presence is recorded.
    """
    elements = {"network.weights": {}}
    run_settings = [
        {"network.weights": "random", "optimizer.calibrate": False, "batches.groups": 2} | SINGLE_STEP_SETTINGS,
        artifacts.NETWORK_SETTINGS | {"schedule.epochs": 1, "optimizer.frozen_stages": 3, "batches.images": 2},
        artifacts.NETWORK_SETTINGS | {"schedule.steps": 1},
    ]
    for run_index, settings in enumerate(run_settings):
        model_directory = directory / f"model-{run_index}"
        resight.learn(SECOND_SITE, model_directory, supervised=True, recipe="fast", settings=settings)
        for group_name, group in artifacts.read_json(model_directory / "card.json")["recipe"].items():
            values = {group_name: group}
            if isinstance(group, dict):
                values = {f"{group_name}.{name}": value for name, value in group.items()}
            elements |= {key: {"default": value} for key, value in values.items() if key not in settings}
    return elements


def write_sequence(directory):
    """Write a MOTChallenge sequence with one track, and return the path of its track file."""
    (directory / "img1").mkdir(parents=True)
    (directory / "seqinfo.ini").write_text("[Sequence]\nimDir=img1\nframeRate=10\n")
    frame_numbers = (1, 2)
    for frame_number in frame_numbers:
        Image.new("RGB", (48, 48), "gray").save(directory / "img1" / f"{frame_number:06d}.png")
    track_path = directory / "tracks.txt"
    track_path.write_text("".join(f"{frame_number},1,5,5,16,32,1,-1,-1,-1\n" for frame_number in frame_numbers))
    return track_path


def collect_results(directory):
    """Run each command except `serve`, and list its `--json` keys and the fields of its Python result."""
    gallery = artifacts.copy_fixture(artifacts.GALLERY, directory)
    model = LABEL_FREE_MODEL
    sequence = directory / "sequence"
    tracks = write_sequence(sequence)
    plan = directory / "plan.toml"
    plan.write_text(f'recipe = "fast"\nsupervised = true\n[[sites]]\ndata = "{FIRST_SITE.name}"\n')
    # For each command: its positional arguments, and the options whose flag is the name of the Python parameter.
    calls = {
        "check": ([FIRST_SITE], {}),
        "cluster": ([FIRST_SITE], {"model": model, "out": directory / "clusters.csv"}),
        "crop": ([sequence], {"tracks": tracks, "camera": "door", "out": directory / "site"}),
        "demo": ([], {"out": directory / "demo"}),
        "embed": ([SECOND_SITE], {"model": model, "out": directory / "vectors.npy"}),
        "evaluate": ([FIRST_SITE], {"model": model}),
        "export": ([model], {"out": directory / "model.onnx"}),
        "learn": ([SECOND_SITE], {"out": directory / "model", "recipe": "fast"}),
        "lifelong": ([plan], {"out": directory / "lifelong", "root": FIRST_SITE.parent}),
        "link": ([FIRST_SITE], {"model": model, "out": directory / "people.csv"}),
        "search": ([QUERY_IMAGES[0]], {"gallery": gallery}),
        "forget": ([], {"gallery": gallery, "before": 50}),
        "index": ([SECOND_SITE], {"gallery": gallery}),
        "upgrade": ([], {"gallery": gallery, "model": SUPERVISED_MODEL}),
    }
    key_paths = []
    # The command has no flag for the size of the demo's data set.
    with (
        mock.patch.object(resight, "demo", partial(resight.demo, people=6)),
        mock.patch("resight.api.demo.find_missing_modules"),  # skips the videos, which the release lacks
    ):
        for name, (arguments, options) in calls.items():
            flags = [part for option, value in options.items() for part in (f"--{option}", value)]
            if name in ("demo", "learn", "lifelong"):
                flags += format_set_flags(FAST_SETTINGS)
                options["settings"] = FAST_SETTINGS
            output = invoke_cli_json(name, *arguments, *flags)
            key_paths += [f"{name} --json {key_path}" for key_path in artifacts.collect_key_paths(output)]
            result = getattr(resight, name)(*arguments, **options)
            if name in ("embed", "learn"):  # an array and a model, which test_model_format.py covers
                continue
            attributes = [attribute for attribute in dir(result) if not attribute.startswith("_")]
            key_paths += [f"{name}().{field}" for field in attributes if not callable(getattr(result, field))]
            key_paths += [f"{name}().to_dict() {key}" for key in result.to_dict()]
    return {key_path: {} for key_path in key_paths}


@contextmanager
def serve_gallery(gallery_directory):
    """Run `resight serve` on a free loopback port and yield its URL."""
    command = [sys.executable, "-m", "resight", "serve", "--gallery", gallery_directory, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"RESIGHT_TOKEN": TOKEN}) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def send_request(url, body=None, content_type=None):
    """Send a GET request, or a POST request if there is a `body`, and return the media type and the content."""
    headers = {"Content-Type": content_type} if content_type else {}
    headers["Authorization"] = f"Bearer {TOKEN}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, headers), timeout=HTTP_TIMEOUT_SECONDS) as response:
        return response.headers.get_content_type(), response.read()


def collect_routes(directory):
    """Describe the request fields of each route from the OpenAPI schema, and its response from a request."""
    gallery = artifacts.copy_fixture(artifacts.GALLERY, directory)
    entry = artifacts.open_entry_table(gallery).to_arrow().to_pylist()[0]
    part_header = b'--boundary\r\nContent-Disposition: form-data; name="images"; filename="query.jpg"\r\n\r\n'
    form_body = part_header + QUERY_IMAGES[0].read_bytes() + b"\r\n--boundary--\r\n"
    form = (form_body, "multipart/form-data; boundary=boundary")
    requests = {
        "GET /": (),
        "GET /docs": (),
        "GET /api/gallery": (),
        "GET /api/pictures/ID": (),
        "POST /api/embed": form,
        "POST /api/search": form,
        "POST /api/add": form,
        "POST /api/forget": (json.dumps({"paths": [entry["path"]]}).encode(), "application/json"),
    }
    elements = {}
    with serve_gallery(gallery) as url:
        openapi = json.loads(send_request(f"{url}/openapi.json")[1])
        for route, request in requests.items():
            path = route.split()[1]
            media_type, content = send_request(url + path.replace("ID", entry["id"]), *request)
            elements[route] = {"media_type": media_type}
            if media_type == "application/json":
                key_paths = artifacts.collect_key_paths(json.loads(content))
                elements |= {f"{route} response {key_path}": {} for key_path in key_paths}
            if not request:
                continue
            for body_type, body in openapi["paths"][path]["post"]["requestBody"]["content"].items():
                schema = openapi["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
                for field, field_schema in schema["properties"].items():
                    elements[f"{route} {body_type} {field}"] = {
                        "required": field in schema.get("required", ()),
                        "default": field_schema.get("default"),
                    }
    return elements
