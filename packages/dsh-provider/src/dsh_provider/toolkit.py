"""What the sibling packages build on, beyond the names in the package itself.

They are released apart from it, so these names stay, wherever their code moves.
"""

from .cache import cache_folder, clean_up_killed_labs
from .cut_short import peeks, verdict_so_far
from .dsh.files_read import FileRead, files_read, had_instructions, working_directory
from .dsh.home import agents_settings_of, find_home, private_parts, settings_of, variables_of
from .dsh.log_replay import UNREADABLE, replay
from .dsh.payloads import storable
from .dsh.portable import (
    home_patches,
    home_variables,
    is_installed,
    named_by_patch,
    needs_staying_keys,
    patch_text,
    server_programs,
    settings_files,
    settings_variables,
    staying_keys,
    travelling_keys,
)
from .dsh.session_logs import SessionLog, SessionLogs, credentials_beside, logs_beside, sessions_of
from .dsh.task_servers import header_templates
from .dsh.versions import DSH_VERSION, check_versions
from .errors import TrialError
from .imported import busy_seconds, check_imported, mask_imported
from .lines import MAX_LINE_BYTES, UnreadableError, read_lines
from .sandboxes.bubblewrap import why_no_jail, why_not_offline
from .sandboxes.container.engine import check_engine
from .sandboxes.container.images import Images
from .sandboxes.container.try_out import try_out
from .sandboxes.jail import git_folders
from .sandboxes.processes import OWNER, end_all
from .secrets.environment import (
    KEY_VARIABLES,
    bypass_proxy_on_loopback,
    fill_references,
    read_dotenv,
    real_keys,
    references,
    secrets_in,
    without_keys,
)
from .secrets.losses import was_capped
from .secrets.masking import Masker
from .secrets.spoken import with_stand_ins
from .spec.agent_spec import AgentSpec
from .spec.candidate import EvalData, Model
from .spec.endpoint import clean_base_url, is_deepseek, is_local
from .spec.user import UserReport
from .users.simulator import Simulator, SimulatorEndpoint, UnheardError
from .view import compact_view, token_usage
from .workspace.changes import Changes, FileChange
from .workspace.fixture import Fixture
from .workspace.tree import Entry, Placement, place, remove

__all__ = [
    "DSH_VERSION",
    "KEY_VARIABLES",
    "MAX_LINE_BYTES",
    "OWNER",
    "UNREADABLE",
    "AgentSpec",
    "Changes",
    "Entry",
    "EvalData",
    "FileChange",
    "FileRead",
    "Fixture",
    "Images",
    "Masker",
    "Model",
    "Placement",
    "SessionLog",
    "SessionLogs",
    "Simulator",
    "SimulatorEndpoint",
    "TrialError",
    "UnheardError",
    "UnreadableError",
    "UserReport",
    "agents_settings_of",
    "busy_seconds",
    "bypass_proxy_on_loopback",
    "cache_folder",
    "check_engine",
    "check_imported",
    "check_versions",
    "clean_base_url",
    "clean_up_killed_labs",
    "compact_view",
    "credentials_beside",
    "end_all",
    "files_read",
    "fill_references",
    "find_home",
    "git_folders",
    "had_instructions",
    "header_templates",
    "home_patches",
    "home_variables",
    "is_deepseek",
    "is_installed",
    "is_local",
    "logs_beside",
    "mask_imported",
    "named_by_patch",
    "needs_staying_keys",
    "patch_text",
    "peeks",
    "place",
    "private_parts",
    "read_dotenv",
    "read_lines",
    "real_keys",
    "references",
    "remove",
    "replay",
    "secrets_in",
    "server_programs",
    "sessions_of",
    "settings_files",
    "settings_of",
    "settings_variables",
    "staying_keys",
    "storable",
    "token_usage",
    "travelling_keys",
    "try_out",
    "variables_of",
    "verdict_so_far",
    "was_capped",
    "why_no_jail",
    "why_not_offline",
    "with_stand_ins",
    "without_keys",
    "working_directory",
]
