"""LangChain's own suite for sandboxes, through its E2B package."""

import e2b
import pytest
from langchain_e2b import E2BSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests


class TestSandcast(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with e2b.Sandbox.create(timeout=1200) as sandbox:
            yield E2BSandbox(sandbox=sandbox)
