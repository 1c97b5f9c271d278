/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Marks, and how they are handed down.
 *
 * A descendant remembers which ancestor was marked, not just the mark, so that changing or
 * dropping the rule reaches it. Rules by cgroup or user need no such help, and end where the
 * cgroup or the user does.
 */
#pragma once

#include "core/core.h"

/* The comm or pid rule that names @who, or MAX_RULES. Global, to be verified once. */
__noinline u32 rule_naming(const struct settings *cfg __arg_nonnull,
			   const struct identity *who __arg_nonnull)
{
	struct rule_subject key = {.copy = cfg->generation & 1};

	return rule_naming_task(&key, who->comm, who->pid, who->tgid);
}

static __always_inline u64 mark_in_rule(const struct settings *cfg, u64 index)
{
	const struct rule_values *rule;

	barrier_var(index);
	if (index >= MAX_RULES)
		return RULE_MARK_AUTO;
	rule = &published.rules[(cfg->generation & 1) * MAX_RULES + index];
	return rule->set & RULE_HAS_MARK ? rule->mark : RULE_MARK_AUTO;
}

static __always_inline u64 terminal_of(struct task_struct *p)
{
	return (u64)BPF_CORE_READ(p, signal, tty);
}

/* A compositor's applications keep its mark. The shell in a terminal, and its builds, do not. */
static __always_inline void follow_exec(struct marking *m, struct task_struct *p)
{
	u64 terminal = terminal_of(p);

	if (m->mark == RULE_MARK_INTERACTIVE &&
	    (m->boundary || (terminal && terminal != m->terminal)))
		m->origin = (struct identity){};
	m->boundary = false;
	m->exec_id = p->self_exec_id;
	m->generation = 0;
}

static __always_inline void follow_rules(const struct settings *cfg, struct marking *m,
					 struct task_struct *p, const struct rule_cache *cache,
					 bool marked)
{
	struct identity self = {{cache->comm[0], cache->comm[1]}, p->pid, p->tgid};
	u32 inherited = m->origin.pid ? rule_naming(cfg, &m->origin) : MAX_RULES;

	if (marked && inherited != cache->rule && rule_naming(cfg, &self) == cache->rule) {
		m->origin = self;
		m->terminal = terminal_of(p);
		inherited = cache->rule;
	}
	m->mark = mark_in_rule(cfg, inherited);
	m->generation = cfg->generation;
	m->own_rule = cache->rule;
}

/* Bring @m up to date with @p, and return the mark in effect. Global, to be verified once. */
__noinline u64 find_mark(const struct settings *cfg __arg_nonnull,
			 struct task_struct *p __arg_trusted,
			 struct rule_cache *cache __arg_nonnull, struct marking *m __arg_nonnull)
{
	const struct rule_values *rule = task_rule(cfg, p, cache);
	bool marked = rule && rule->set & RULE_HAS_MARK;

	if (m->exec_id != (u32)p->self_exec_id)
		follow_exec(m, p);
	if (m->generation != (u32)cfg->generation || m->own_rule != cache->rule)
		follow_rules(cfg, m, p, cache, marked);
	if (rule && rule->set & RULE_HAS_BOUNDARY)
		m->boundary = rule->boundary;
	return marked ? rule->mark : m->mark;
}

/* In a fork. The parent may have changed its name or program since it was last looked at. */
static __always_inline void inherit_mark(const struct settings *cfg, struct task_state *t,
					 const struct task_state *parent)
{
	struct rule_cache cache = parent->rule;

	t->policy.marking = parent->policy.marking;
	if (cfg->nr_rules)
		find_mark(cfg, bpf_get_current_task_btf(), &cache, &t->policy.marking);
}
