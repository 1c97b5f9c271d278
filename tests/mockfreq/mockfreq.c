// SPDX-License-Identifier: GPL-2.0-only
/*
 * A cpufreq driver for guests, from 400 to 2,000 MHz. It changes no speed, but tells the scheduler
 * the frequency as a real CPU does, and shows it in /sys/module/mockfreq/parameters/mhz.
 */
#include <linux/cpufreq.h>
#include <linux/jump_label.h>
#include <linux/module.h>
#include <linux/vermagic.h>

#define LOWEST_KHZ  400000
#define HIGHEST_KHZ 2000000
#define STEP_KHZ    100000
#define NR_STEPS    ((HIGHEST_KHZ - LOWEST_KHZ) / STEP_KHZ + 1)

/* The address of arch_scale_freq_key, which the kernel does not export. */
static ulong key;
module_param(key, ulong, 0);

static uint mhz[8];
module_param_array(mhz, uint, NULL, 0444);

static struct cpufreq_frequency_table table[NR_STEPS + 1];

static unsigned int switch_to(struct cpufreq_policy *policy, unsigned int khz)
{
	mhz[policy->cpu] = khz / 1000;
	per_cpu(arch_freq_scale, policy->cpu) = (u64)khz * 1024 / HIGHEST_KHZ;
	return khz;
}

static int switch_to_step(struct cpufreq_policy *policy, unsigned int step)
{
	switch_to(policy, table[step].frequency);
	return 0;
}

static unsigned int frequency_of(unsigned int cpu)
{
	return mhz[cpu] * 1000;
}

static int init_policy(struct cpufreq_policy *policy)
{
	if (policy->cpu >= ARRAY_SIZE(mhz))
		return -ENODEV;
	policy->freq_table = table;
	policy->cpuinfo.transition_latency = 100 * NSEC_PER_USEC;
	policy->fast_switch_possible = true;
	switch_to(policy, HIGHEST_KHZ);
	return 0;
}

static struct cpufreq_driver driver = {
	.name = "mock",
	.flags = CPUFREQ_CONST_LOOPS,
	.init = init_policy,
	.verify = cpufreq_generic_frequency_table_verify,
	.target_index = switch_to_step,
	.fast_switch = switch_to,
	.get = frequency_of,
};

int __section(".init.text") init_module(void)
{
	if (!key)
		return -EINVAL;
	for (int step = 0; step < NR_STEPS; step++)
		table[step].frequency = LOWEST_KHZ + step * STEP_KHZ;
	table[NR_STEPS].frequency = CPUFREQ_TABLE_END;
	static_key_enable((struct static_key *)key);
	return cpufreq_register_driver(&driver);
}

/* What kbuild would add. Its tools need a newer C library than the host may have. */
MODULE_LICENSE("GPL");
MODULE_INFO(vermagic, VERMAGIC_STRING);
MODULE_INFO(name, "mockfreq");
MODULE_INFO(retpoline, "Y");

__visible struct module __this_module __section(".gnu.linkonce.this_module") = {
	.name = "mockfreq",
	.init = init_module,
	.arch = MODULE_ARCH_INIT,
};
