"""Builds one BMv2 switch with a host on each port, and hands the hosts' sockets over.

Arguments: the channel's descriptor, the number of ports, the MTU, then the switch's command.
This is the first process of its namespaces, so everything that it starts ends with it.
"""

import ctypes
import os
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

from mininet.net import Mininet
from mininet.node import Node, Switch

CLONE_NEWNET = 0x40000000
ETH_P_ALL = 3
SOL_PACKET = 263
PACKET_AUXDATA = 8
PACKET_IGNORE_OUTGOING = 23
OFFLOADS = ["rx", "tx", "sg", "tso", "gso", "gro", "txvlan", "rxvlan"]


def enter_network(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def prepare(interface: str, mtu: str) -> None:
    """Lets frames pass as they are, with none added."""
    subprocess.run(["ip", "link", "set", interface, "mtu", mtu, "up"], check=True)
    settings = [word for offload in OFFLOADS for word in (offload, "off")]
    subprocess.run(["ethtool", "-K", interface, *settings], check=True, stdout=subprocess.DEVNULL)


def silence_ipv6() -> None:
    """Applies to the interfaces that this network gets from now on."""
    setting = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if setting.exists():
        setting.write_text("1")


def open_packet_socket(interface: str) -> socket.socket:
    frames = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    frames.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    frames.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    frames.bind((interface, ETH_P_ALL))
    return frames


def report(channel: socket.socket, pid: int, files: list[int]) -> None:
    """Sends the pid as credentials, which the kernel renumbers for the receiver."""
    parts = [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, struct.pack("iII", pid, 0, 0))]
    parts += [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", file)) for file in files]
    channel.sendmsg([b"."], parts)


def exit_when_closed(channel: socket.socket) -> None:
    try:
        channel.recv(1)
    finally:
        os._exit(0)


def main() -> None:
    descriptor, ports, mtu, program, *arguments = sys.argv[1:]
    channel = socket.socket(fileno=int(descriptor))
    threading.Thread(target=exit_when_closed, args=[channel], daemon=True).start()
    own_network = os.open("/proc/self/ns/net", os.O_RDONLY)
    silence_ipv6()

    # Mininet would otherwise raise limits of the whole machine.
    Mininet.inited = True
    net = Mininet(switch=Switch, controller=None, build=False)
    switch: Node = net.addSwitch("s1")
    interfaces: list[str] = []
    for port in range(int(ports)):
        host = net.addHost(f"h{port}")
        enter_network(os.open(f"/proc/{host.pid}/ns/net", os.O_RDONLY))
        silence_ipv6()
        link = net.addLink(host, switch, port2=port)
        prepare(link.intf1.name, mtu)
        with open_packet_socket(link.intf1.name) as frames:
            report(channel, host.pid, [frames.fileno()])
        enter_network(own_network)
        prepare(link.intf2.name, mtu)
        interfaces += ["-i", f"{port}@{link.intf2.name}"]
    net.build()

    bmv2 = subprocess.Popen([program, *interfaces, *arguments], close_fds=False)
    report(channel, bmv2.pid, [])
    sys.exit(f"simple_switch ended with status {bmv2.wait()}")


main()
