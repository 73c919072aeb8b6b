package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	firstDiskKey = 2000
	// Four SCSI controllers of sixteen units, each of which keeps unit 7 for itself.
	units, controllerUnit, controllers = 16, 7, 4
)

type disk struct {
	Name   string
	Handle string
	// boot, fcd, inTree, migrated, multiWriter, supervisor or file.
	Kind string
	Path string
	// Empty unless it is a first-class disk or a file volume.
	ID string
	// CNS no longer lists it, though it is intact.
	Lost bool
	// Removing it from a VM fails with this message.
	DetachFault string
	// That fault says which device of the batch it is about.
	FaultHasIndex bool
}

// slot is a disk's place in a VM.
type slot struct {
	*disk
	index      int32
	inSnapshot bool
}

func (s slot) key() int32 { return firstDiskKey + s.index }

func (m *machine) find(d *disk) int {
	return slices.IndexFunc(m.slots, func(s slot) bool { return s.disk == d })
}

func (m *machine) handles() []string {
	handles := []string{}
	for _, s := range m.slots {
		if s.Handle != "" {
			handles = append(handles, s.Handle)
		}
	}
	return handles
}

func (m *machine) devices() []types.BaseVirtualDevice {
	devices := []types.BaseVirtualDevice{&types.VirtualVmxnet3{}}
	devices[0].GetVirtualDevice().Key = 4000
	for bus := range int32(controllers) {
		controller := &types.ParaVirtualSCSIController{}
		controller.Key, controller.BusNumber, controller.SharedBus = 1000+bus, bus, types.VirtualSCSISharingNoSharing
		for _, s := range m.slots {
			if s.index/units == bus {
				controller.Device = append(controller.Device, s.key())
			}
		}
		if len(controller.Device) > 0 {
			devices = append(devices, controller)
		}
	}
	for _, s := range m.slots {
		devices = append(devices, s.device())
	}
	return devices
}

func (s slot) device() *types.VirtualDisk {
	backing := &types.VirtualDiskFlatVer2BackingInfo{DiskMode: "persistent", Sharing: "sharingNone"}
	backing.FileName = s.Path
	if s.Kind == "multiWriter" {
		backing.Sharing = "sharingMultiWriter"
	}
	if s.inSnapshot {
		parent := *backing
		backing.FileName, backing.Parent = strings.TrimSuffix(s.Path, ".vmdk")+"-000001.vmdk", &parent
	}
	device := &types.VirtualDisk{CapacityInKB: 1 << 20, CapacityInBytes: 1 << 30}
	device.Key, device.Backing = s.key(), backing
	device.ControllerKey, device.UnitNumber = 1000+s.index/units, types.NewInt32(s.index%units)
	device.DeviceInfo = &types.Description{Label: fmt.Sprint("Hard disk ", s.index+1), Summary: "1,048,576 KB"}
	if s.ID != "" {
		device.VDiskId = &types.ID{Id: s.ID}
	}
	return device
}

func (w *world) setSlots(m *machine, slots []slot) {
	m.slots = slots
	m.config.Modified = time.Now().UTC()
	m.config.ChangeVersion = m.config.Modified.Format("2006-01-02T15:04:05.000000Z")
	w.tellDisks(m)
	w.show(m)
}

func (w *world) tellDisks(m *machine) {
	if !m.bystander {
		w.tell(event{Kind: "disks", Name: m.vm.Name, Handles: append(m.handles(), m.shares...)})
	}
}

// lockFault looks at every VM that runs, whether or not vCenter can see it.
func (w *world) lockFault(d *disk, wanter *machine) *fault {
	if d.Kind == "boot" || d.Kind == "multiWriter" {
		return nil
	}
	for _, other := range w.named {
		if other != wanter && other.power == on && other.find(d) >= 0 {
			return newFault(&types.FileLocked{FileFault: types.FileFault{File: d.Path}},
				"Unable to access file %s since it is locked", d.Path)
		}
	}
	return nil
}

// plugged takes the lowest free unit, so a device key is soon used again for another disk.
func (w *world) plugged(m *machine, slots []slot, d *disk) ([]slot, *fault) {
	if f := w.lockFault(d, m); f != nil {
		return nil, f
	}
	for index := range int32(units * controllers) {
		if index%units != controllerUnit && !slices.ContainsFunc(slots, func(s slot) bool { return s.index == index }) {
			return append(slots, slot{disk: d, index: index}), nil
		}
	}
	return nil, newFault(&types.TooManyDevices{}, "Number of virtual devices exceeds the maximum for a given controller.")
}

// reconfigure makes all of the changes or none.
func (w *world) reconfigure(m *machine, spec types.VirtualMachineConfigSpec) *fault {
	if spec.ChangeVersion != "" && spec.ChangeVersion != m.config.ChangeVersion {
		return newFault(&types.ConcurrentAccess{}, "Cannot complete operation due to concurrent modification by another operation.")
	}
	if m.power == suspended {
		return wrongPower(m, on)
	}
	slots := slices.Clone(m.slots)
	var destroyed []*disk
	for position, each := range spec.DeviceChange {
		change := each.GetVirtualDeviceConfigSpec()
		detail := &types.InvalidDeviceSpec{DeviceIndex: int32(position)}
		invalid := newFault(detail, "Invalid configuration for device '%d'.", position)
		device, isDisk := change.Device.(*types.VirtualDisk)
		if !isDisk {
			return invalid
		}
		switch change.Operation {
		case types.VirtualDeviceConfigSpecOperationAdd:
			d := w.diskBehind(device)
			if d == nil || m.find(d) >= 0 {
				return invalid
			}
			var f *fault
			if slots, f = w.plugged(m, slots, d); f != nil {
				return f
			}
		case types.VirtualDeviceConfigSpecOperationRemove:
			at := slices.IndexFunc(slots, func(s slot) bool { return s.key() == device.Key })
			if at < 0 || slots[at].inSnapshot {
				return invalid
			}
			if reason := slots[at].DetachFault; reason != "" && slots[at].FaultHasIndex {
				detail.FaultMessage = []types.LocalizableMessage{{Key: "msg.disk.remove", Message: reason}}
				return invalid
			} else if reason != "" {
				return newFault(&types.GenericVmConfigFault{Reason: reason}, "%s", reason)
			}
			if change.FileOperation != "" {
				destroyed = append(destroyed, slots[at].disk)
			}
			slots = slices.Delete(slots, at, at+1)
		default:
			return invalid
		}
	}
	for _, d := range destroyed {
		delete(w.disks, d.Handle)
		w.tell(event{Kind: "destroyed", Name: fmt.Sprintf("Disk %s of %s", d.Path, m.vm.Name)})
	}
	w.setSlots(m, slots)
	return nil
}

func (w *world) diskBehind(device *types.VirtualDisk) *disk {
	if backing, ok := device.Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
		for _, d := range w.disks {
			if d.Path == backing.GetVirtualDeviceFileBackingInfo().FileName {
				return d
			}
		}
	}
	return nil
}

// setSnapshot captures the disks that the VM has now, or deletes the snapshot.
func (w *world) setSnapshot(m *machine, exists bool) {
	m.vm.Snapshot, m.vm.RootSnapshot = nil, nil
	if exists {
		ref := w.newRef("VirtualMachineSnapshot", "snapshot-")
		tree := types.VirtualMachineSnapshotTree{Snapshot: ref, Vm: m.vm.Self, Name: "backup", CreateTime: time.Now(), State: m.power}
		m.vm.Snapshot = &types.VirtualMachineSnapshotInfo{CurrentSnapshot: &ref, RootSnapshotList: []types.VirtualMachineSnapshotTree{tree}}
		m.vm.RootSnapshot = []moRef{ref}
	}
	for at := range m.slots {
		m.slots[at].inSnapshot = exists
	}
	w.setSlots(m, m.slots)
}
