"""One turn of OpenAI's agent in a sandbox, with the model of OPENAI_BASE_URL. It prints what its tool has answered."""

import agents
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File

agents.set_tracing_disabled(True)
manifest = Manifest(entries={"README": File(content=b"helo\n")})
sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b"), manifest=manifest)
result = agents.Runner.run_sync(SandboxAgent(name="mender", model="own"), "mend it", run_config=agents.RunConfig(sandbox=sandbox))
print(*(item.output for item in result.new_items if item.type == "tool_call_output_item"), result.final_output)
