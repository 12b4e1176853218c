"""Masks credentials, card numbers and e-mail addresses in text from users' systems.

A secret is recognized by its key (`password=`), its position (in a URL), its format (a JWT) or its
randomness. Masking is idempotent and takes linear time.

No library's patterns are used. detect-secrets 1.5 scans source files, one line at a time in
Python, and its keyword patterns expect quoted literals. The vendor prefixes that it lists are
followed by random text, which `randomness` finds without a list.
"""

from cclh.utils.masking.detector import MASK
from cclh.utils.masking.engine import mask_series, mask_text
from cclh.utils.masking.multipart import mask_form_rows
from cclh.utils.masking.pem import mask_key_lines

__all__ = ["MASK", "mask_form_rows", "mask_key_lines", "mask_series", "mask_text"]
