package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

const (
	on        = types.VirtualMachinePowerStatePoweredOn
	off       = types.VirtualMachinePowerStatePoweredOff
	suspended = types.VirtualMachinePowerStateSuspended
)

var guestStates = map[types.VirtualMachinePowerState]string{on: "running", off: "off", suspended: "frozen"}

// machine is a VM as it really is. vCenter's picture of it, vm, can lag behind.
type machine struct {
	vm *mo.VirtualMachine
	marks
	host     *host
	config   types.VirtualMachineConfigInfo
	power    types.VirtualMachinePowerState
	bootTime *time.Time
	slots    []slot
	// File volumes that the guest can reach.
	shares []string
	// The task that runs, then those that wait for it.
	queue []*mo.Task
	// A task that lasts until the test ends it. Others are refused meanwhile.
	busy *mo.Task
	// A bystander has no guest for the lab to hear of.
	bystander bool
}

// marks are what a test may set on a VM at will.
type marks struct {
	Hidden               bool
	Template             bool
	ConnectionState      types.VirtualMachineConnectionState
	FaultToleranceState  types.VirtualMachineFaultToleranceState
	VmFailoverInProgress bool
	// The bridge's tasks stay in vCenter's own queue, where others' overtake them.
	HoldTasks bool
	// How long each of the bridge's tasks runs on this VM, unless zero.
	TaskMs int
}

func (w *world) addMachine(name, biosUUID string, h *host, bystander bool) *machine {
	m := &machine{vm: &mo.VirtualMachine{}, host: h, power: off, bystander: bystander}
	m.vm.Self, m.vm.Name = w.newRef("VirtualMachine", "vm-"), name
	m.config = types.VirtualMachineConfigInfo{
		Name:         name,
		Uuid:         cmp.Or(biosUUID, "42"+uuid.NewString()[2:]),
		InstanceUuid: "50" + uuid.NewString()[2:],
		Files:        types.VirtualMachineFileInfo{VmPathName: fmt.Sprintf("[ds] %s/%s.vmx", name, name)},
	}
	w.machines[m.vm.Self], w.named[name] = m, m
	w.place(m.vm, w.folder(h.datacenter.VmFolder))
	boot := &disk{Path: fmt.Sprintf("[ds] %s/%s.vmdk", name, name), Kind: "boot"}
	w.setSlots(m, []slot{{disk: boot}})
	return m
}

func (w *world) removeMachine(m *machine) {
	folder := w.folder(*m.vm.Parent)
	folder.ChildEntity = without(folder.ChildEntity, m.vm.Self)
	w.registry.Remove(w.service.Context, m.vm.Self)
	delete(w.machines, m.vm.Self)
	w.wake()
}

// show brings vCenter's picture up to date, as far as it can see the host.
func (w *world) show(m *machine) {
	runtime := &m.vm.Runtime
	runtime.Host = &m.host.Self
	runtime.ConnectionState = cmp.Or(m.ConnectionState, types.VirtualMachineConnectionStateConnected)
	runtime.FaultToleranceState = cmp.Or(m.FaultToleranceState, types.VirtualMachineFaultToleranceStateNotConfigured)
	if w.version >= failoverVersion {
		runtime.VmFailoverInProgress = types.NewBool(m.VmFailoverInProgress)
	}
	if m.host.connected() || m.vm.Config == nil {
		config := m.config
		config.Template, config.Hardware.Device = m.Template, m.devices()
		m.vm.Config, runtime.PowerState, runtime.BootTime = &config, m.power, m.bootTime
	}
	if !m.host.connected() {
		runtime.ConnectionState = types.VirtualMachineConnectionStateDisconnected
	}
	if m.ConnectionState == "inaccessible" || m.ConnectionState == "invalid" {
		m.vm.Config = nil
	}
	m.vm.Summary.Vm, m.vm.Summary.Runtime = &m.vm.Self, *runtime
	m.vm.Summary.Config = types.VirtualMachineConfigSummary{Name: m.vm.Name, Template: m.Template}
	if config := m.vm.Config; config != nil {
		m.vm.Summary.Config.Uuid, m.vm.Summary.Config.InstanceUuid = config.Uuid, config.InstanceUuid
	}
	w.touch(m.vm.Self)
}

// setPower follows the API reference: bootTime is set at a cold start, kept over a suspend, and cleared when off.
func (w *world) setPower(m *machine, power types.VirtualMachinePowerState) {
	if power == off {
		m.bootTime = nil
	} else if m.power == off {
		m.bootTime = types.NewTime(time.Now().UTC())
	}
	m.power = power
	if !m.bystander {
		w.tell(event{Kind: "guest", Name: m.vm.Name, State: guestStates[power]})
	}
	w.show(m)
}

func (w *world) powerOn(m *machine) *fault {
	if m.power == on {
		return wrongPower(m, off)
	}
	for _, s := range m.slots {
		if f := w.lockFault(s.disk, m); f != nil {
			return f
		}
	}
	w.setPower(m, on)
	return nil
}

func (w *world) powerOff(m *machine) *fault {
	if m.power == off {
		return wrongPower(m, on)
	}
	w.setPower(m, off)
	return nil
}

func wrongPower(m *machine, wanted types.VirtualMachinePowerState) *fault {
	words := map[types.VirtualMachinePowerState]string{on: "Powered on", off: "Powered off", suspended: "Suspended"}
	return newFault(&types.InvalidPowerState{RequestedState: wanted, ExistingState: m.power},
		"The attempted operation cannot be performed in the current state (%s).", words[m.power])
}

// refusal says why no task can run on the VM now.
func (m *machine) refusal() *fault {
	switch {
	case !m.host.connected():
		return newFault(&types.HostNotConnected{}, "Unable to communicate with the remote host, since it is disconnected.")
	case m.vm.Runtime.ConnectionState != types.VirtualMachineConnectionStateConnected:
		return newFault(&types.InvalidState{}, "The operation is not allowed in the current state.")
	case m.busy != nil:
		return newFault(&types.TaskInProgress{Task: m.busy.Self}, "Another task is already in progress.")
	}
	return nil
}
