"""The hosts that the router recognises, in the order they are tried."""

from ivy_router.hosts.base import HostProfile
from ivy_router.hosts.generic import GenericProfile
from ivy_router.hosts.openclaw.profile import OpenClawProfile

HOST_PROFILES: tuple[HostProfile, ...] = (OpenClawProfile(), GenericProfile())
