"""The instruction sets that the kernels are compiled for, and the layout of their weights."""

from typing import NamedTuple

GROUP_BYTES = 16  # input channels per iteration of a matmul's inner loop


class Target(NamedTuple):
    """An x86-64 instruction set with at least AVX2 and FMA."""

    vector_bits: int  # 256 or 512
    has_vnni: bool

    @property
    def panel_width(self) -> int:
        """The output channels of a matmul tile. AVX2 has the registers for only one vector."""
        return 32 if self.vector_bits == 512 else 8

    @property
    def head_panel_width(self) -> int:
        """The classes of a head's tile, which are two registers of float32."""
        return self.vector_bits // 16

    @property
    def features(self) -> list[str]:
        """The CPU features that it needs, by LLVM's names."""
        if self.vector_bits == 512:
            return ["avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"] + [
                "avx512vnni"
            ] * self.has_vnni
        return ["avx2", "fma"] + ["avxvnni"] * self.has_vnni


TARGETS = (
    Target(512, True),
    Target(512, False),
    Target(256, True),
    Target(256, False),
)  # best first
