/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel was built by GCC, and these of its options do not suit clang. */
#undef CONFIG_CC_HAS_NAMED_AS
#undef CONFIG_USE_X86_SEG_SUPPORT
#undef CONFIG_CC_HAS_COUNTED_BY
#undef CONFIG_CC_HAS_MULTIDIMENSIONAL_NONSTRING
#undef CONFIG_FORTIFY_SOURCE
