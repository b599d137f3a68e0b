import tracewire


@tracewire.function
def version():
    return 2
