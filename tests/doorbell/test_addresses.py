"""The guard as a pure function. Nothing here opens a connection."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.doorbell.addresses import refusal, refusal_of_host

CASES = {
    "loopback": "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1",
    "link-local": "169.254.0.1 169.254.255.254 fe80::1 fe80::1%eth0",
    "private": "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 0.1.2.3 192.0.0.100 198.18.0.1 224.0.0.1 "
    "240.0.0.1 255.255.255.255 fc00::1 fd12::1 fec0::1 ff0e::1 ::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1",
    None: "1.1.1.1 172.15.255.255 172.32.0.0 100.128.0.0 2606:4700::1 ::ffff:1.1.1.1",
}


@pytest.mark.parametrize(("kind", "addresses"), CASES.items(), ids=map(str, CASES))
def test_each_kind_of_address(kind, addresses):
    assert {address: refusal(address) for address in addresses.split()} == dict.fromkeys(addresses.split(), kind)


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_inside_an_ipv6_one_counts_as_itself(ip):
    carriers = (f"::ffff:{ip}", f"64:ff9b::{ip}", str(IPv6Address(0x2002 << 112 | int(ip) << 80)))
    assert {refusal(carrier) for carrier in carriers} == {refusal(str(ip))}


def test_a_name_is_refused_without_a_lookup_only_if_it_is_localhost():
    hosts = ("localhost", "localhost.", "a.localhost", "10.0.0.1", "notlocalhost", "example.org")
    assert [refusal_of_host(host) for host in hosts] == ["loopback", "loopback", "loopback", "private", None, None]
