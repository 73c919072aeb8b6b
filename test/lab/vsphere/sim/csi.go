package main

import (
	"fmt"

	"github.com/vmware/govmomi/vim25/types"
)

// The vSphere CSI driver's controller calls. It has an account of its own, so it sees hidden VMs.

func (w *world) nodeVM(nodeID string) (found *machine) {
	for _, m := range w.machines {
		if m.config.Uuid == nodeID && (found == nil || m.vm.Self.Value < found.vm.Self.Value) {
			found = m
		}
	}
	return found
}

func rpcError(format string, args ...any) error {
	return fmt.Errorf("rpc error: code = Internal desc = "+format, args...)
}

func vmNotFound(nodeID string) error {
	return rpcError("failed to find VirtualMachine for node:%q. Error: virtual machine wasn't found", nodeID)
}

func (w *world) publish(handle, nodeID string) error {
	d, m := w.disks[handle], w.nodeVM(nodeID)
	switch {
	case m == nil:
		return vmNotFound(nodeID)
	case d == nil || d.Lost:
		return rpcError("failed to attach disk: %q with node: %q err The object or item referred to could not be found.", handle, nodeID)
	case d.Kind == "file":
		m.shares = append(without(m.shares, handle), handle)
		w.tellDisks(m)
		return nil
	case m.find(d) >= 0:
		return nil
	}
	if f := w.runTask(m, "ReconfigVM_Task", func() *fault { return w.attach(m, d) }); f != nil {
		return rpcError("failed to attach disk: %q with node: %q err failed to attach cns volume: %s", handle, nodeID, f)
	}
	return nil
}

// unpublish asks CNS for the volume first, as releases through v3.7.3 do.
func (w *world) unpublish(handle, nodeID string) error {
	d, m := w.disks[handle], w.nodeVM(nodeID)
	switch {
	case d == nil || d.Lost:
		return rpcError("volumeID %q not found in QueryVolume", handle)
	case d.Kind == "file":
		return nil
	case m == nil && w.settings.OldDriver:
		return vmNotFound(nodeID)
	case m == nil || m.find(d) < 0:
		return nil
	}
	if f := w.runTask(m, "ReconfigVM_Task", func() *fault { return w.detach(m, d) }); f != nil {
		return rpcError("failed to detach disk: %q from node: %q err failed to detach cns volume: %s", handle, nodeID, f)
	}
	return nil
}

// listVolumes gives the node ids that each volume is published to.
func (w *world) listVolumes() map[string][]string {
	published := map[string][]string{}
	for _, m := range w.machines {
		for _, handle := range append(m.handles(), m.shares...) {
			published[handle] = append(published[handle], m.config.Uuid)
		}
	}
	return published
}

// attach is CNS's, which refuses a disk that another VM lists, running or not.
func (w *world) attach(m *machine, d *disk) *fault {
	if m.find(d) >= 0 {
		return nil
	}
	for _, other := range w.machines {
		if d.Kind != "multiWriter" && other.find(d) >= 0 {
			return newFault(&types.ResourceInUse{Name: "volume"}, "The resource 'volume' is in use.")
		}
	}
	return w.changeDevice(m, types.VirtualDeviceConfigSpecOperationAdd, slot{disk: d})
}

// detach may find that a task before it has removed the disk.
func (w *world) detach(m *machine, d *disk) *fault {
	if m.find(d) < 0 {
		return nil
	}
	return w.changeDevice(m, types.VirtualDeviceConfigSpecOperationRemove, m.slots[m.find(d)])
}

func (w *world) changeDevice(m *machine, operation types.VirtualDeviceConfigSpecOperation, s slot) *fault {
	change := &types.VirtualDeviceConfigSpec{Operation: operation, Device: s.device()}
	spec := types.VirtualMachineConfigSpec{DeviceChange: []types.BaseVirtualDeviceConfigSpec{change}}
	return w.reconfigure(m, spec)
}
