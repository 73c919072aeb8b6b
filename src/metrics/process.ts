import { Counter, Gauge, type Registry } from "@prometheus-io/client";

/** A gauge that is read at each scrape. */
export function addGauge(registry: Registry, name: string, help: string, read: () => number | boolean): void {
  const collect = (): void => gauge.set(Number(read()));
  const gauge: Gauge = new Gauge({ name, help, registers: [registry], collect });
}

export function addProcessMetrics(registry: Registry): void {
  // The library's own process metrics would run a timer in an idle process a hundred times a second.
  addGauge(registry, "process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage.rss());
  addGauge(registry, "process_start_time_seconds", "Start time since the epoch.", () => performance.timeOrigin / 1000);
  const cpu: Counter = new Counter({
    name: "process_cpu_seconds_total",
    help: "User and system processor time.",
    registers: [registry],
    collect() {
      const { user, system } = process.cpuUsage();
      cpu.reset();
      cpu.inc((user + system) / 1e6);
    },
  });
}
