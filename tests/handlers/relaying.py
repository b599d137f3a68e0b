"""Layers that an error passes on its way back."""

import tracewire


@tracewire.function
def forward(name, *args):
    return tracewire.call(name, *args)


@tracewire.function
def annotate(name, *args):
    try:
        return tracewire.call(name, *args)
    except Exception as error:
        error.add_note("seen by the gateway")
        error.attempt = 2
        raise


@tracewire.function
def translate(name, *args):
    try:
        return tracewire.call(name, *args)
    except KeyError as error:
        raise ValueError("no such channel") from error
