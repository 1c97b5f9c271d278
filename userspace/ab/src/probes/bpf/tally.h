/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Counts and times by key, kept apart per CPU in a fixed amount of memory.
 *
 * A histogram per group and CPU would take gigabytes on a large host, and stay nearly empty. So
 * each CPU appends the keys that it really meets to a sheet, and finds them again through a hash.
 * It has two sheets. User space turns all CPUs to the other one, adds up what the first holds, and
 * empties it by zeroing @used. Stale links do no harm: a key that is missed is entered again.
 *
 * Callers have interrupts off, and write only their own CPU's sheet.
 */
#pragma once

#include "kernel.h"

#define MAX_CHAIN 4

struct tally_key {
	u64 cgroup;
	u64 comm[2];
	u64 tag;
};

/* tally.rs takes this apart. */
#define TAG(kind, subject, bucket, cpu) \
	((u64)(kind) | (u64)(subject) << 8 | (u64)(bucket) << 16 | (u64)(cpu) << 32)

struct tally_entry {
	struct tally_key key;
	u64 ns;
	u32 count;
	u16 next;  /* an earlier entry of the same hash */
	u16 first; /* the latest entry whose hash is this entry's position */
};

struct sheet {
	u64 used;
	u64 lost;	/* events that could not be counted */
	u64 padding[6]; /* to a cache line */
};

MAPPED_ARRAY(sheets, struct sheet);
MAPPED_ARRAY(entries, struct tally_entry);

/* Entries to a sheet: a power of two, at most 65,536. */
const volatile u32 sheet_size = 1;

/* Which of its sheets each CPU writes. Written by user space. */
u32 side;

/* Where this CPU writes now. It serves for all that one program tallies. */
struct desk {
	struct sheet *sheet; /* may be NULL */
	u32 base;	     /* of its entries */
};

static __always_inline struct desk own_desk(void)
{
	u32 number = 2 * bpf_get_smp_processor_id() + (side & 1);

	return (struct desk){element(&sheets, number), number * sheet_size};
}

__noinline int count_lost(void)
{
	struct sheet *sheet = own_desk().sheet;

	if (sheet)
		sheet->lost++;
	return 0;
}

static __always_inline int tally(struct desk desk, const struct tally_key *key, u64 ns)
{
	const u64 spread = 0x9e3779b97f4a7c15;
	u64 hash = ((key->cgroup + key->comm[0]) * spread + key->comm[1]) * spread + key->tag;
	struct sheet *sheet = desk.sheet;
	struct tally_entry *head, *entry;
	u32 base = desk.base, at, used;

	head = element(&entries, base + ((hash ^ hash >> 32) * spread >> 48 & (sheet_size - 1)));
	if (!sheet || !head)
		return 0;
	used = sheet->used;
	at = head->first;
	for (int step = 0; step < MAX_CHAIN && at < used; step++) {
		entry = element(&entries, base + at);
		if (!entry)
			break;
		if (entry->key.tag == key->tag && entry->key.cgroup == key->cgroup &&
		    entry->key.comm[0] == key->comm[0] && entry->key.comm[1] == key->comm[1]) {
			entry->ns += ns;
			entry->count++;
			return 0;
		}
		if (entry->next >= at)
			break;
		at = entry->next;
	}

	entry = used < sheet_size ? element(&entries, base + used) : NULL;
	if (!entry) {
		sheet->lost++;
		return 0;
	}
	entry->key = *key;
	entry->ns = ns;
	entry->count = 1;
	entry->next = head->first;
	head->first = used;
	sheet->used = used + 1;
	return 0;
}
