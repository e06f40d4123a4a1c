<system version="1">
  <cpu numaid="0">
    <pci busid="0001:00:00.0" class="0x030200"/>
  </cpu>
</system>
