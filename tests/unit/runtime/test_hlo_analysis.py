"""Statistics of a compiled program."""

from stenet_jax.runtime import hlo_analysis

HLO_TEXT = """
%sliced (a: f32[100]) -> f32[10] {
  %a = f32[100]{0} parameter(0)
  ROOT %part = f32[10]{0} slice(%a), slice={[0:10]}
}

%body (p: (f32[10])) -> (f32[10]) {
  %p = (f32[10]{0}) parameter(0)
  %x = f32[10]{0} get-tuple-element(%p), index=0
  %y = bf16[10]{0} convert(%x)
  ROOT %t = (f32[10]{0}) tuple(%x)
}

ENTRY %main (input: f32[100]) -> f32[80] {
  %input = f32[100]{0} parameter(0)
  %small = f32[10]{0} fusion(%input), kind=kLoop, calls=%sliced
  %loop = (f32[10]{0}) while(%small), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"3"}}
  %started = f32[80]{0} all-gather-start(%small), dimensions={0}
  ROOT %gathered = f32[80]{0} all-gather-done(%started)
}
"""


def test_statistics_match_manual_count():
    # The terms are the fusion, three iterations of the loop, and the all-gather.
    kernel_count = 1 + 3 + 1
    traffic_bytes = (40 + 40) + 3 * (40 + 20) + (40 + 320)
    expected = hlo_analysis.HloStatistics(kernel_count, traffic_bytes, {"all-gather": 1})
    assert hlo_analysis.analyse_hlo(HLO_TEXT) == expected
