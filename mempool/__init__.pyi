# The public names. __init__.py reads this list, and loads each name on first use.

from mempool._allocator import Allocator as Allocator
from mempool._allocator import SystemAllocator as SystemAllocator
from mempool._core import Buffer as Buffer
from mempool._errors import OutOfMemoryError as OutOfMemoryError
from mempool._install import install as install
from mempool._install import uninstall as uninstall
from mempool._managers import BlobLifetimeManager as BlobLifetimeManager
from mempool._managers import ManagedTensor as ManagedTensor
from mempool._managers import MemoryGroup as MemoryGroup
from mempool._managers import MemoryManager as MemoryManager
from mempool._managers import OffsetLifetimeManager as OffsetLifetimeManager
from mempool._managers import OnDemandManager as OnDemandManager
from mempool._planned import planned as planned
from mempool._planning import CapacityError as CapacityError
from mempool._planning import Lifetime as Lifetime
from mempool._planning import MemoryAffinity as MemoryAffinity
from mempool._planning import Plan as Plan
from mempool._planning import plan as plan
from mempool._planning.linking import get_include as get_include
from mempool._planning.linking import get_library as get_library
from mempool._planning.models import ModelPlan as ModelPlan
from mempool._planning.models import plan_model as plan_model
from mempool._pool import Pool as Pool
from mempool._pool import default_pool as default_pool
from mempool._sparsity import SparsityAnalysis as SparsityAnalysis
from mempool._sparsity import analyze_sparsity as analyze_sparsity
from mempool._sparsity import recommend_optimizations as recommend_optimizations
from mempool._stats import MemoryStats as MemoryStats
from mempool._stats import ProcessStats as ProcessStats
from mempool._stats import process_stats as process_stats
from mempool._stats import reset_stats as reset_stats
from mempool._stats import stats as stats
from mempool._tensors import BufferResource as BufferResource
from mempool._tensors import ResourceManager as ResourceManager
from mempool._tensors import TensorStatus as TensorStatus
from mempool._tensors import global_manager as global_manager
from mempool._tracing import GraphNode as GraphNode
from mempool._tracing import NodeKind as NodeKind
from mempool._tracing import Span as Span
from mempool._tracing import Trace as Trace
from mempool._tracing import span as span
from mempool._tracing import trace as trace
from mempool._trim import trim as trim

__version__: str

def load_ipython_extension(shell: object) -> None: ...
